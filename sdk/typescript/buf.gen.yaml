version: v2
inputs:
  - directory: ../../proto
    paths: [../../proto/dynocap/v1]
  - directory: proto
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
