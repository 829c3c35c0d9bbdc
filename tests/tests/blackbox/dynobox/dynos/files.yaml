env: {GREETING: hello}
setup:
  - printf 'a  b\n' > spaced; cat
  - (sleep 0.1; echo up; touch served; exec sleep 600) &
scenarios:
  - name: holds
    setup: ['until [ -e served ]; do sleep 0.1; done']
    prompt: |-
      cat '.agents/skills/tidy é/SKILL.md' && bin/tool && echo second >> ignored
      ln -s nowhere dangling; mkfifo pipe; touch spaced ./-n
      echo "$GREETING"
    assertions:
      - {type: skill.referenced, skill: tidy é}
      - {type: artifact.contains, path: link, text: "first\nsecond"}
      - {type: artifact.unchanged, path: bin/../spaced}
      - {type: artifact.exists, path: dangling}
      - {type: artifact.exists, path: pipe}
      - {type: artifact.exists, path: -n}
      - {type: artifact.exists, path: .claude/skills/tidy é/notes/more.md}
      - {type: artifact.contains, path: .claude/skills/tidy é/SKILL.md, text: first}
      - {type: artifact.notExists, path: .claude/skills/tidy é/tests}
      - {type: artifact.notExists, path: spaced/made-by-verify}
      - {type: finalMessage.contains, text: hello}
      - {type: verify.command, command: cat spaced, stdout: {equals: a  b}, stderr: {equals: ''}}
      - {type: verify.command, command: exit 3, exitCode: 3}
  - name: does not hold
    prompt: echo FIRST > ignored; rm spaced; ln -s nowhere dangling; mkfifo pipe
    assertions:
      - {type: artifact.unchanged, path: ignored}
      - {type: artifact.unchanged, path: spaced}
      - {type: artifact.unchanged, path: link}
      - {type: artifact.unchanged, path: never}
      - {type: artifact.notExists, path: dangling}
      - {type: artifact.contains, path: pipe, text: a}
      - {type: artifact.contains, path: bin, text: tool}
      - {type: verify.command, command: touch late; kill -9 $$, exitCode: 0}
      - {type: artifact.exists, path: late}
