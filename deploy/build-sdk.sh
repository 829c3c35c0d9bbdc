#!/bin/sh
# Usage: build-sdk.sh python|typescript DIRECTORY [TREE]
# Builds an SDK's wheel or npm tarball into DIRECTORY, with the tools of `setup.sh test`. The package
# carries the programs and the kernel from TREE, an unpacked release archive, if that is given.
set -eu
mkdir -p "$2"
out=$(cd "$2" && pwd)
tree=${3:+$(cd "$3" && pwd)}
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# The stubs are generated in a copy, so that the checkout is left alone.
tar -cf - --exclude node_modules --exclude .venv --exclude dist \
    Cargo.toml proto/buf.yaml proto/dynocap "sdk/$1" | tar -xf - -C "$stage"
cp LICENSE "$stage/sdk/$1"
cp docs/sdk.md "$stage/sdk/$1/README.md"
cd "$stage/sdk/$1"

case $1 in
    python)
        DYNOCAP_WHEEL_TREE=$tree "$dev_cache/sdk-python/bin/hatchling" build --target wheel --directory "$out"
        ;;
    typescript)
        export npm_config_update_notifier=false
        ln -s "$dev_cache/clients/node_modules" .
        npm run --silent build
        npm pkg set "version=$(sed -n 's/^version = "\(.*\)"$/\1/p' ../../Cargo.toml)"
        if [ -n "$tree" ]; then
            mkdir share
            cp -R "$tree/bin" .
            cp -R "$tree/share/dynocap" share
            npm pkg set "os[0]=$(node -p process.platform)" "cpu[0]=$(node -p process.arch)" \
                bin.dynocap=bin/dynocap
        fi
        npm pack --silent --pack-destination "$out"
        ;;
esac
