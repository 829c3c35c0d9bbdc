#!/bin/sh
# Lints the SDKs with their tests and examples, and checks their types as they are packaged.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev
PATH=$dev_cache/sdk-python/bin:$dev_cache/js-tools/node_modules/.bin:$PATH
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

set -- --quiet --no-cache --config sdk/python/pyproject.toml sdk/python examples/python
ruff check "$@"
ruff format --diff "$@"
deploy/build-sdk.sh python "$stage"
python -m zipfile --extract "$stage"/*.whl "$stage/python"
mypy --config-file sdk/python/pyproject.toml --cache-dir "$dev_cache/mypy-sdk" \
    "$stage/python/dynocap" sdk/python/hatch_build.py examples/python/*.py

oxlint --deny-warnings sdk/typescript examples/typescript
# The build checks the SDK's own types.
deploy/build-sdk.sh typescript "$stage"
tar -xzf "$stage"/*.tgz -C "$stage"
cp examples/typescript/*.ts "$stage/package"
ln -s "$dev_cache/clients/node_modules" "$stage"
cd "$stage/package"
tsc --noEmit --strict --module nodenext --target es2022 --types node ./*.ts
