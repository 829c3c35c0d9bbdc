#!/bin/sh
# What deploy/check-package.sh does with each installation, from PATH and in a new HOME.
set -eux
mkdir -p "$HOME/project"
cd "$HOME/project"
trap 'dynocap daemon --stop' EXIT

git init --quiet
echo hello > README.md
git add README.md
git -c user.name=Test -c user.email=test@example.com commit --quiet --message Start
dynocap doctor --fix
dynocap clone . demo
dynocap exec demo --no-input -- sh -c 'echo hi >> README.md'
dynocap finish demo
dynocap apply demo
grep -x hi README.md

cat > installed.dyno.ts <<'DYNO'
import {artifact, defineDyno} from '@dynobox/sdk';

const prompt: string = 'dynobox --version > version.txt';
export default defineDyno({
  name: 'installed',
  harnesses: ['claude-code'],
  scenarios: [{name: 'has dynobox in its sandbox', prompt, assertions: [artifact.contains('version.txt', '.')]}],
});
DYNO
dynobox run --network none --runtime shell:1
