name: expenses
harnesses: [{id: claude-code, permissionMode: dangerous}]
scenarios:
  - name: uses the script and leaves the export alone
    prompt: Add up costs.csv by month.
    fixtures: ../evals/files
    assertions:
      - {type: skill.referenced, skill: expenses}
      - {type: command.called, executable: node}
      - {type: artifact.unchanged, path: costs.csv}
      - {type: rubric, text: 'March totals `410.00`'}
