# @package _global_
# Gradient scaling with the squared error, on CartPole-v0. It stops when solved, within seconds.
defaults:
  - override /algo: gradient_scaling
  - override /env: cartpole
  - override /network: mlp
  - override /optimizer: rmsprop
  - override /preset: none

seed: 1
train:
  total_steps: 1_000_000
  stop_when_solved: true
log:
  print_every_episodes: 50
  running_return_smoothing: 0.99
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
  schedule: constant
  max_grad_norm: null
