version: v2
lint:
  use: [STANDARD]
# `make lint` compares dynocap.v1 with released.binpb. The guest protocol is free to change, because
# the daemon carries its own agent.
breaking:
  use: [FILE]
