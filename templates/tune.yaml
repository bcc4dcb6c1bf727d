description: short runs of train.py on a CPU, for a search over its parameters
command: python -u train.py
base_params: {num-timesteps: 20000, eval-freq: 2000}
timeout: 2h
memory: 1
disk: 6
