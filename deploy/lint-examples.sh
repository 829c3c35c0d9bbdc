#!/bin/sh
# Lints the stock gRPC client and the tests' scripts, and checks the clients' types.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev
PATH=$dev_cache/python/bin:$dev_cache/js-tools/node_modules/.bin:$PATH
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

ruff check --quiet --no-cache tests/model
deploy/stage-grpc-example.sh "$stage"
cp tests/tests/blackbox/mcp/client.mjs "$stage"

cd "$stage/examples/grpc"
ruff check --quiet client.py
ruff format --quiet --diff client.py
mypy --cache-dir "$dev_cache/mypy" client.py

cd "$stage"
ln -s "$dev_cache/clients/node_modules" .
oxlint --deny-warnings client.mjs
tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --module nodenext --types node client.mjs
