# @package _global_
optimizer:
  lr: 1.25e-3
