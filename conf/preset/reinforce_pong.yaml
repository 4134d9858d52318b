# @package _global_
defaults:
  - _self_
  - optional reinforce_pong: ${network}

train:
  total_steps: 2_000_000
env:
  actions: [FIRE, RIGHTFIRE, LEFTFIRE]
algo:
  episodes_per_update: null
  horizon: 32
  gamma: 0.97
  entropy_weight: 0.01
