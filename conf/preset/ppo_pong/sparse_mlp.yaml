# @package _global_
defaults:
  - _self_
  - optional sparse_mlp: ${optimizer}

train:
  total_steps: 800_000
env:
  frame_stack: 2
  frame_size: [80, 80]
  crop_rows: [34, 194]  # the field, without the score and the walls
  resize: nearest
  max_pool: false
algo:
  horizon: 64
  epochs: 3
  gae_lambda: 0.9
