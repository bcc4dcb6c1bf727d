# One run on two nodes.
command: python examples/all_reduce.py
nodes: 2
memory: 1
