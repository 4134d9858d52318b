# @package _global_
# REINFORCE on every single frame of Pong. Expect little in minutes: its budget takes days.
# Training episodes are cut at 1,000 frames, about four points, so their scores are not of games.
defaults:
  - override /algo: reinforce
  - override /env: pong
  - override /network: mlp
  - override /optimizer: adam
  - override /preset: none

train:
  total_episodes: 100_000
  total_steps: 100_000_000
  max_episode_steps: 1000
checkpoint:
  every_episodes: 100
  best_window: 100
algo:
  episodes_per_update: 1
  returns: reward_to_go
  gamma: 0.99
  standardize: true
  reduction: sum
env:
  num_envs: 1
  actions: [RIGHT, LEFT]  # up and down
  reward_scale: 0.01
  return_ends_at: game
  frame_skip: 1
  noop_max: 0
  max_pool: false
  # The classic preprocessing.
  channel: red
  crop_rows: [35, 185]
  frame_size: [75, 80]
  resize: nearest
  erase_shades: [144, 109]
  binarize: true
  frame_difference: true
  frame_stack: 1
network:
  hidden: [512]
  activation: relu
  init: uniform
optimizer:
  lr: 1e-4
  eps: 1e-8
  schedule: constant
  max_grad_norm: null
