# @package _global_
defaults:
  - _self_
  - optional gradient_scaling_cartpole: ${network}

train:
  total_steps: 400_000
env:
  num_envs: 32
algo:
  episodes_per_update: null
  horizon: 32
