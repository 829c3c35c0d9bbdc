#!/bin/sh
# Usage: stage-examples.sh python|typescript DIRECTORY
# Copies an example client to DIRECTORY/examples/ and generates its stubs there, with the tools of
# `setup.sh test`, so that linting and testing it leave the checkout alone.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev

mkdir -p "$2"
# What someone installed or generated in the checkout stays there.
tar -cf - --exclude node_modules --exclude .venv --exclude gen --exclude python/dynocap \
    proto/buf.yaml proto/dynocap "examples/$1" | tar -xf - -C "$2"
cd "$2/examples/$1"
case $1 in
    python) PATH=$dev_cache/python/bin:$PATH ./generate.sh ;;
    typescript) ln -s "$dev_cache/clients/node_modules" . && npm run --silent --offline generate ;;
esac
