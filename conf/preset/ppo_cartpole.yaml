# @package _global_
defaults:
  - _self_
  - optional ppo_cartpole: ${network}

train:
  total_steps: 100_000
env:
  num_envs: 16
  reward_scale: 0.1  # the value network learns returns near 5 much sooner than near 50
algo:
  horizon: 64
  epochs: 8
  gamma: 0.98
