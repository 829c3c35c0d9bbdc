#!/bin/sh
# Lints the example clients and the tests' scripts, and checks the clients' types against the API.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev
PATH=$dev_cache/python/bin:$dev_cache/js-tools/node_modules/.bin:$PATH
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

ruff check --quiet --no-cache tests/model
deploy/stage-examples.sh python "$stage"
deploy/stage-examples.sh typescript "$stage"
cp tests/tests/blackbox/mcp/client.mjs "$stage/examples/typescript"

cd "$stage/examples/python"
ruff check --quiet client.py
ruff format --quiet --diff client.py
mypy --cache-dir "$dev_cache/mypy" client.py

cd ../typescript
oxlint --deny-warnings client.ts client.mjs
tsc --allowJs --checkJs
