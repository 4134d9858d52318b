# @package _global_
# Starts from the RL Zoo's settings for CartPole-v1.
defaults:
  - _self_
  - optional ppo_cartpole: ${network}

train:
  total_steps: 100_000
algo:
  horizon: 32
  epochs: 10
  gamma: 0.98
  gae_lambda: 0.8
  clip_schedule: linear
  entropy_weight: 0.0
