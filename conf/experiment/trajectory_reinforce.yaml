# @package _global_
# REINFORCE in its plainest form, on CartPole-v0. It stops when solved, within a minute.
defaults:
  - override /algo: reinforce
  - override /env: cartpole
  - override /network: mlp
  - override /optimizer: adam
  - override /preset: none

train:
  total_steps: 1_000_000
  stop_when_solved: true
  stop_window: 100  # CartPole-v0's own rule: 195 over 100 episodes
eval:
  greedy: false
algo:
  episodes_per_update: 32
  returns: trajectory
  gamma: 1.0
  baseline: none
  standardize: false
  reduction: sum
env:
  id: CartPole-v0
  num_envs: 32
network:
  hidden: [16]
  activation: tanh
  init: orthogonal
optimizer:
  lr: 2e-2
  eps: 1e-5
  schedule: constant
  max_grad_norm: null
