scenarios:
  - name: lingers
    prompt: "echo kept\n!settle; exec sleep 600"
    assertions: &vacuous [{type: tool.notCalled, tool: edit_file}]
  - {name: hangs, prompt: '!exec sleep 600', timeout: 3, assertions: *vacuous}
  - {name: answers and hangs, prompt: '!finish; exec sleep 600', timeout: 3, assertions: *vacuous}
  - {name: setup, setup: [no-such-tool], prompt: 'true', assertions: *vacuous}
  - {name: verify, prompt: 'true', assertions: [{type: verify.command, command: no-such-tool, exitCode: 0}]}
  - {name: exits, prompt: '!finish; exit 3', assertions: *vacuous}
  - {name: cut off, prompt: "true\n!exit 0", assertions: *vacuous}
  - {name: stray line, prompt: '!echo a new version is out', assertions: *vacuous}
  - {name: floods, prompt: '!cat /dev/zero', assertions: *vacuous}
  - name: limited
    prompt: |-
      !echo '{"type":"result","is_error":true,"result":"API Error: 429"}'; exit 0
    assertions: *vacuous
  - {name: mocks itself, prompt: 'true', cliMocks: {claude: {response: {exitCode: 0}}}, assertions: *vacuous}
