# @package _global_
defaults:
  - _self_
  - optional sparse_mlp: ${optimizer}

env:
  frame_stack: 3
  frame_size: [40, 40]
  crop_rows: [34, 194]
  max_pool: false
