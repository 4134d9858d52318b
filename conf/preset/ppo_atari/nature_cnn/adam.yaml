# @package _global_
optimizer:
  lr: 2.5e-4
