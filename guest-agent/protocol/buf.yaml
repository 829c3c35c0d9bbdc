version: v2
# The guest protocol is free to change, because the daemon carries its own agent.
lint:
  use: [STANDARD]
