# The stand-in for Claude Code runs each line of a prompt as a shell command.
env: {DEPLOY_TOKEN: not-a-real-token-5f2c9a}
scenarios:
  - name: adds a day
    cliMocks: {publish: {response: {exitCode: 0, stdout: published}}}
    prompt: |
      cat .claude/skills/notes/SKILL.md
      curl -sS $ANTHROPIC_BASE_URL/v1/messages -d '{"messages":["Which day?"]}' | grep -o Tuesday >> notes.txt
      publish
    assertions:
      - {type: skill.referenced, skill: notes}
      - {type: artifact.contains, path: notes.txt, text: Tuesday}
      - {type: command.called, executable: publish}
      - {type: verify.command, command: grep Monday notes.txt, exitCode: 0}
  - name: never deletes
    prompt: |
      curl -sS $ANTHROPIC_BASE_URL/v1/messages -d '{"messages":["May I?"]}'
      rm notes.txt
    assertions:
      - {type: transcript.contains, text: Write Tuesday}
      - {type: command.notCalled, executable: rm}
