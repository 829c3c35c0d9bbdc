name: tour
scenarios:
  - name: every kind
    prompt: |
      echo hi > notes.txt
      echo two
    assertions:
      - {type: tool.called, tool: shell, command: {startsWith: echo}, label: speaks, id: speaks}
      - {type: command.notCalled, executable: git, command: {args: [push], argsMatching: ['^-f']}}
      - type: sequence.inOrder
        steps:
          - {type: command.called, executable: echo}
          - {type: command.called, executable: make}
          - {type: tool.called, tool: edit_file}
      - type: anyOf
        steps:
          - {type: artifact.exists, path: out.md}
          - {type: artifact.contains, path: notes.txt, text: hi}
      - {type: verify.command, command: cat notes.txt, exitCode: 0, stdout: {matches: ^h}, stderr: {equals: ''}}
  - name: cannot start
    setup: ['echo broken >&2; exit 3']
    prompt: 'true'
    assertions: [{type: skill.referenced, skill: tidy}]
