version: v2
lint:
  use: [STANDARD]
# `make lint` compares dynocap.v1 with released.binpb.
breaking:
  use: [FILE]
