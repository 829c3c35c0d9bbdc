#!/bin/sh
# Writes the API's stubs and their types into dynocap/, beside the client.
set -eu
cd "$(dirname "$0")"
python -m grpc_tools.protoc --proto_path=../../proto --python_out=. --grpc_python_out=. \
    --mypy_out=quiet:. --mypy_grpc_out=quiet:. ../../proto/dynocap/v1/*.proto
