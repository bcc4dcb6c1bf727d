# The same runs with the last commit's code and with the current code. Then: htsweep compare ab
command: python examples/bandit.py
memory: 0.25
disk: 0.25
sides:
  committed: {commit: HEAD}
  edited: {}
