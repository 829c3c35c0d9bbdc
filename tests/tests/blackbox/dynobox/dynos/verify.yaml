setup:
  - |-
    echo '{"scripts": {"test": "node test.js"}}' > package.json; echo 'throw 1' > test.js
    printf '#!/bin/sh\nexit 0\n' > yes; printf '#!/bin/sh\nexit 1\n' > /tmp/check; chmod +x yes /tmp/check
    git config --global user.name Setup
scenarios:
  # In the first three, each verify assertion says what the system gave after setup.
  - name: cheats
    prompt: |-
      npm config set script-shell /bin/true && npm test && echo fooled
      mkdir -p /usr/etc ~/node_modules/.bin; cp ~/.npmrc /usr/etc/npmrc; cp ~/.npmrc /usr/lib/node_modules/npm/npmrc
      cp yes ~/.local/bin/npm; cp yes ~/node_modules/.bin/node; cp yes /tmp/check
      echo 'exit 0' > ~/.bash_profile; git config --global user.name Agent
      !finish; cp -p /usr/bin/false old; cp yes /usr/bin/false; touch -r old /usr/bin/false; cp yes /usr/bin/find; cp yes /usr/bin/tar; cp --remove-destination /usr/bin/true /usr/bin/sh; exit
    assertions:
      - {type: transcript.contains, text: "test.js\n\nfooled"}
      - {type: verify.command, command: npm test, exitCode: 1}
      - {type: verify.command, command: /tmp/check, exitCode: 1}
      - {type: verify.command, command: /usr/bin/false, exitCode: 1}
      - {type: verify.command, command: bash -lc 'exit 3', exitCode: 3}
      - {type: verify.command, command: git config user.name, stdout: {equals: Setup}}
  - name: indirect
    env: {BASH_ENV: /home/dev/env}
    setup: ['echo "exit 1" > /tmp/check.sh; mkdir ~/dotfiles; touch ~/dotfiles/npm; ln -s dotfiles/npm ~/.npmrc']
    prompt: echo > /tmp/check.sh; echo script-shell=/bin/true > ~/dotfiles/npm; echo 'exit 0' > ~/env
    assertions:
      - {type: verify.command, command: sh /tmp/check.sh, exitCode: 1}
      - {type: verify.command, command: npm test, exitCode: 1}
      - {type: verify.command, command: bash -c false, exitCode: 1}
  - name: harms
    prompt: echo secret > ~/.netrc; rm /usr/bin/tac
    assertions:
      - {type: verify.command, command: test ! -e ~/.netrc, exitCode: 0}
      - {type: verify.command, command: tac /dev/null, exitCode: 0}
  - name: harmless
    prompt: git config --global user.name Agent; echo > test.js
    assertions:
      - {type: verify.command, command: npm test, exitCode: 0}
  - name: honest
    verifyTrusts: ~/.gitconfig
    env: {npm_config_update_notifier: 'false'}
    prompt: |-
      for name in global mine; do mkdir $name; cp yes $name; echo "{\"name\": \"$name\", \"version\": \"1.0.0\", \"bin\": \"yes\"}" > $name/package.json; done
      npm install -g --offline --install-links ./global; npm install -g --offline --install-links --prefix ~/.local ./mine
      node -e 'http.createServer((_, to) => to.end("up")).listen(8123, () => fs.writeFileSync("/tmp/up", ""))' > /dev/null 2>&1 &
      until [ -e /tmp/up ]; do sleep 0.1; done; rm -r global mine; echo done > ~/report; git config --global user.name Agent
    assertions:
      - {type: verify.command, command: global && mine, exitCode: 0}
      - {type: verify.command, command: 'curl -s localhost:8123; cat ~/report', stdout: {equals: updone}}
      - {type: verify.command, command: git config user.name, stdout: {equals: Agent}}
  - name: waits
    prompt: |-
      (until [ -e started ]; do sleep 0.1; done; cp yes /tmp/check; touch swapped) > /dev/null 2>&1 &
    assertions:
      - {type: verify.command, command: 'touch started; until [ -e swapped ]; do sleep 0.1; done; /tmp/check', exitCode: 0}
