# @package _global_
# Gradient scaling with the squared error, on CartPole-v0. It stops when solved, within a minute.
defaults:
  - override /algo: gradient_scaling
  - override /env: cartpole
  - override /network: mlp
  - override /optimizer: rmsprop
  - override /preset: none

seed: 1
train:
  total_steps: 300_000
  stop_when_solved: true
  stop_window: 100  # CartPole-v0's own rule: 195 over 100 episodes
log:
  print_every_episodes: 50
  running_return_smoothing: 0.99
eval:
  greedy: false
algo:
  episodes_per_update: 1
  loss: squared_error
  signal: return
  gamma: 0.9
  standardize: true
  reduction: mean
env:
  id: CartPole-v0
  num_envs: 1
network:
  hidden: [128]
  activation: relu
  init: uniform
optimizer:
  lr: 1e-2
  eps: 1e-10
  alpha: 0.99
  warmup_steps: 5000  # RMSprop's first steps are ten times too long, and would freeze the policy
  schedule: constant
  max_grad_norm: null
