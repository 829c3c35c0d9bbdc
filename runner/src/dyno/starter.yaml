name: example
harnesses: [claude-code]
scenarios:
  - name: inspects package.json
    setup:
      - |
        cat > package.json <<'JSON'
        {"name": "example", "scripts": {"test": "echo ok"}}
        JSON
    prompt: Read package.json with a shell command, and tell me whether it has a test script.
    assertions:
      - {type: tool.called, tool: shell, label: uses the shell}
      - {type: tool.called, tool: shell, command: {includes: package.json}, label: reads the file}
      - {type: tool.notCalled, tool: edit_file}
      - {type: artifact.contains, path: package.json, text: echo ok}
      - {type: finalMessage.contains, text: test}
