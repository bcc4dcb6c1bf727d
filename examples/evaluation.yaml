# A run for each training run of seeds.yaml. Submit it at once: it follows the training automatically.
template: eval
sources:
  sweep: seeds
  where: {seed: [7, 11]}
base_params: {episodes: 3}
