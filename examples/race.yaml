# Tunes four groups in a few seconds: `htsweep submit examples/race.yaml --backend local`, then `htsweep best race`.
command: python examples/descent.py
sweep_params:
  task: [shallow, steep]
  algo: [sgd, momentum]
random:
  samples: 32
  params:
    lr: {log_uniform: [1e-4, 1]}
tune:
  for_each: [task, algo]
memory: 0.25
disk: 0.1
