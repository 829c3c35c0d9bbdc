#!/bin/sh
# Installs the wheel and the SDK's npm tarball from the directory $1 as a user would, and runs each
# one's example in a new home, with no other dynocap on PATH.
set -eu
packages=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
examples=$PWD/examples
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev
stage=$(mktemp -d /var/tmp/dynocap-sdks.XXXXXX)
export DYNOCAP_HOME="$stage/home"
trap '"$stage/venv/bin/dynocap" daemon --stop; chmod -R u+rwX "$stage"; rm -rf "$stage"' EXIT
cd "$stage"

"$dev_cache/sdk-python/bin/python" -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "$packages"/dynocap-*.whl
npm install --silent --prefix . "$packages"/dynocap-*.tgz
cp "$examples/typescript/run.ts" run.mts
node=$(command -v node)

for example in "venv/bin/python $examples/python/run.py" \
    "$node $dev_cache/clients/node_modules/.bin/tsx run.mts"; do
    printf '\n== %s\n' "$example"
    rm -rf project
    mkdir project
    echo hello > project/README.md
    PATH=/usr/bin:/bin $example project sh -c 'echo hi >> README.md'
    grep -x hi project/README.md
    venv/bin/dynocap daemon --stop
done
