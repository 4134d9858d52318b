# @package _global_
defaults:
  - _self_
  - optional reinforce_cartpole: ${network}

train:
  total_steps: 300_000
