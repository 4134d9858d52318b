# @package _global_
defaults:
  - _self_
  - optional gradient_scaling_cartpole: ${network}

train:
  total_steps: 300_000
