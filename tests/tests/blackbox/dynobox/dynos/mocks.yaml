scenarios:
  - name: answers
    setup: [git --version | grep version]
    cliMocks:
      git: {response: {exitCode: 7, stdout: "it's 100% \\n\0é\n\n", stderr: oh}}
      dd: {response: {exitCode: 0}}
      flaky:
        responses: [{exitCode: 3}, {exitCode: 4}]
        onExhausted: {exitCode: 5}
    prompt: |-
      git 'a b' '' > out 2> err; echo $? > code
      for n in 1 2 3; do flaky $n; printf $? >> codes; done
      for n in 1 2 3 4 5 6 7 8 9 10; do dd $n & done; wait
      bash -lc 'dd login'
      PATH=/usr/bin:/bin "$npm_config_script_shell" -c 'dd npm'
    assertions:
      - {type: command.called, executable: git, command: {argsInOrder: [a b, '']}}
      - {type: artifact.contains, path: out, text: "it's 100% \\n\0é\n\n"}
      - {type: verify.command, command: cat err code codes, stdout: {equals: "oh7\n345"}}
      - type: sequence.inOrder
        steps:
          - {type: command.called, executable: dd, command: {args: ['10']}}
          - {type: command.called, executable: dd, command: {args: [login]}}
          - {type: command.called, executable: dd, command: {args: [npm]}}
      - {type: verify.command, command: flaky late, exitCode: 5}
      - {type: command.notCalled, executable: flaky, command: {args: [late]}}
  - name: runs out
    cliMocks: &once {deploy: {responses: [{exitCode: 0}]}}
    prompt: deploy; deploy; true
    assertions: [{type: command.called, executable: deploy}]
  - name: runs out later
    cliMocks: *once
    prompt: deploy
    assertions: [{type: verify.command, command: deploy; true, exitCode: 0}]
