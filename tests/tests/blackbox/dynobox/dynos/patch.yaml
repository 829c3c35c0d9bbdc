scenarios:
  - name: edits
    setup:
      - printf 'one\ntwo\n' > notes.txt; echo gone > old.txt; seq 50 > before.txt; echo same > kept.txt
      - printf '.env\nbuild/\n' > .gitignore; git init -q .; git init -q inner; echo a > inner/file
    prompt: |
      printf 'one\nthree\n' > notes.txt; rm old.txt; mv before.txt after.txt
      echo KEY=1 > .env; mkdir build; echo x > build/out; echo b > inner/file; printf '\0\1' > data.bin
      seq 100000 > large.txt; git add notes.txt
      false
    assertions:
      - {type: verify.command, command: touch by-verify; git status --short, stdout: {includes: 'A  notes.txt'}}
  - name: crashes
    prompt: |
      echo early > partial.txt; touch locked; chmod 0 locked
      !exit 7
    assertions: [{type: artifact.exists, path: partial.txt}]
  - name: idles
    prompt: 'true'
    assertions: [{type: verify.command, command: ls -A, stdout: {equals: ''}}]
