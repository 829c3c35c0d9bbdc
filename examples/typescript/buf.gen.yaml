version: v2
inputs:
  - directory: ../../proto
    paths: [../../proto/dynocap/v1]
plugins:
  - local: protoc-gen-es
    out: gen
    opt: [target=ts, import_extension=ts]
