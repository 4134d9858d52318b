# @package _global_
# Gradient scaling by the immediate reward, on binary Pong frames. Expect it not to learn.
# A point arrives long after the move that won it. algo.signal=return lets credit reach that move.
defaults:
  - override /algo: gradient_scaling
  - override /env: pong
  - override /network: mlp
  - override /optimizer: rmsprop
  - override /preset: none

train:
  total_steps: 1_000_000
  max_episode_steps: 500
algo:
  episodes_per_update: 1
  loss: cross_entropy
  signal: reward
  standardize: false
  reduction: mean
env:
  num_envs: 1
  # The rules of Pong-v0.
  frame_skip: [2, 4]
  sticky_actions: 0.25
  noop_max: 0
  max_pool: false
  # The classic preprocessing.
  channel: red
  crop_rows: [35, 195]
  frame_size: [80, 80]
  resize: nearest
  erase_shades: [144, 109]
  binarize: true
  frame_difference: true
  frame_stack: 1
network:
  hidden: [200]
  activation: relu
  init: uniform
optimizer:
  lr: 1e-2
  eps: 1e-8
  schedule: constant
  max_grad_norm: null
