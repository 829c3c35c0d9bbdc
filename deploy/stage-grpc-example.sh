#!/bin/sh
# Copies the example of a stock gRPC client to $1/examples/grpc and generates its stubs there, with
# the tools of `setup.sh test`, so that linting and testing it leave the checkout alone.
set -eu
cd "$(dirname "$0")/.."
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dynocap-dev

# What someone installed or generated in the checkout stays there.
tar -cf - --exclude .venv --exclude grpc/dynocap proto/dynocap examples/grpc | tar -xf - -C "$1"
PATH=$dev_cache/python/bin:$PATH "$1/examples/grpc/generate.sh"
