# A client that asks a policy server for its actions. The server starts first, on a free port.
command: python examples/client.py --server {policy.host}:{policy.port}
memory: 0.25
disk: 0.25
sweep_params:
  start: [1, 2]
services:
  policy:
    command: python examples/server.py --host {bind} --port {port}
    ready: /health
