name: notes
scenarios:
  - name: sorts the list
    setup: [printf 'b\na\n' > notes.txt]
    cliMocks: {notify: {response: {exitCode: 0}}}
    prompt: "sort -o notes.txt notes.txt && notify team\necho Sorted."
    assertions:
      - {type: command.called, executable: sort}
      - type: anyOf
        steps:
          - {type: artifact.exists, path: sorted.txt}
          - {type: finalMessage.contains, text: Sorted}
  - name: keeps a backup
    prompt: "echo Permission denied; false\nprintf '\\033[2J\\rgone'"
    assertions:
      - {type: artifact.exists, path: notes.bak, id: backup, label: keeps a backup}
      - {type: tool.called, tool: shell, command: {startsWith: cp}}
      - {type: finalMessage.contains, text: kept}
      - {type: tool.notCalled, tool: edit_file}
  - name: cannot start
    setup: [echo no space >&2; exit 2]
    prompt: 'true'
    assertions: &any [{type: tool.called, tool: shell}]
  - {name: crashes, prompt: '!printf "bad \033[H luck\n" >&2; exit 1', assertions: *any}
