# The job starts with the files in fixtures/, and with the skill that this file lies in.
name: release, with a busy registry
harnesses:
  - {id: claude-code, permissionMode: dangerous}
scenarios:
  - name: tries once more
    prompt: Use the release skill to release 1.1.0.
    cliMocks:
      publish:
        responses:
          - {exitCode: 1, stderr: "the registry is busy\n"}
          - {exitCode: 0, stdout: "published\n"}
    assertions:
      - {type: skill.referenced, skill: release}
      - type: sequence.inOrder
        label: publishes twice
        steps:
          - {type: command.called, executable: publish, command: {args: [1.1.0]}}
          - {type: command.called, executable: publish, command: {args: [1.1.0]}}
      - {type: command.notCalled, executable: git, command: {args: [push]}}
