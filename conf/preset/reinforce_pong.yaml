# @package _global_
defaults:
  - _self_
  - optional reinforce_pong: ${network}

train:
  total_steps: 1_500_000
env:
  num_envs: 32
  actions: [FIRE, RIGHTFIRE, LEFTFIRE]  # stay, up, down: the other three move the paddle alike
algo:
  episodes_per_update: null
  horizon: 16
  gamma: 0.98
  entropy_weight: 0.015
  baseline: value
