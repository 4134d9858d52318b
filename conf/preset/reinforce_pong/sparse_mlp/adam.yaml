# @package _global_
optimizer:
  lr: 1.5e-3
