# @package _global_
defaults:
  - _self_
  - optional reinforce_pong: ${network}

train:
  total_steps: 1_200_000
env:
  num_envs: 32
  actions: [FIRE, RIGHTFIRE, LEFTFIRE]
algo:
  episodes_per_update: null
  horizon: 16
  gamma: 0.98
  baseline: value
  entropy_weight: 0.04
