# @package _global_
defaults:
  - _self_
  - optional mlp: ${optimizer}
