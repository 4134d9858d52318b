# @package _global_
# PPO on one whole game of Pong at a time, with Monte Carlo targets. Expect little in minutes.
# It takes any network and optimizer.
defaults:
  - override /algo: ppo
  - override /env: pong
  - override /network: small_cnn
  - override /preset: none

train:
  total_episodes: 2000
  total_steps: 10_000_000
  max_episode_steps: 5000
log:
  print_every_episodes: 10
algo:
  episodes_per_update: 1
  targets: monte_carlo
  standardize_targets: true
  standardize_advantages: false
  refresh_advantages: exact
  epochs: 4
  minibatch_size: null
  value_loss: smooth_l1
  value_weight: 1.0
  entropy_weight: 0.001
env:
  num_envs: 1
  return_ends_at: game
  frame_size: [42, 42]
optimizer:
  schedule: constant
