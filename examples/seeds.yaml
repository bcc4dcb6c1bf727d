# A YAML sweep: one configuration and three runs, since a swept `seed` gives the seeds.
template: tune
base_params:
  env-id: CartPole-v1
  algo: ppo
  num-timesteps: 256
  eval-freq: 128
  learning-rate: 1e-3
sweep_params:
  seed: [7, 11, 13]
max_parallel: 2
tags: [example]
