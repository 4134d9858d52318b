# @package _global_
# PPO on Gymnasium's batched CartPole. It solves the task in about two seconds.
defaults:
  - override /algo: ppo
  - override /env: cartpole
  - override /preset: none

train:
  total_steps: 300_000
env:
  vectorized: true
  num_envs: 512
  reward_scale: 0.1  # the value network learns returns near 5 much sooner than near 50
algo:
  horizon: 32
  epochs: 2
  minibatch_size: 2048
  gamma: 0.98
  entropy_weight: 0.0
network:
  hidden: [32, 32]
optimizer:
  lr: 1e-2
