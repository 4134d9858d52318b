# @package _global_
defaults:
  - _self_
  - optional small_cnn: ${optimizer}

train:
  total_steps: 2_000_000
env:
  frame_size: [42, 42]
algo:
  horizon: 64
  epochs: 3
  gae_lambda: 0.9
