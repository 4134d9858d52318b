# @package _global_
defaults:
  - _self_
  - optional sparse_mlp: ${optimizer}

env:
  frame_stack: 3
  frame_size: [40, 40]
  crop_rows: [34, 194]  # the field, without the score and the walls
  max_pool: false
network:
  hidden: [128]  # with no clip to hold it, a larger network soon freezes on a poor policy
  init_std: 0.01
