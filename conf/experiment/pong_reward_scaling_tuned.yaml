# @package _global_
# pong_reward_scaling's algorithm and loss with the Pong preset. It beats the opponent in minutes.
# docs/algorithms.md lists what that changes, and conf/presets/gradient_scaling.yaml has the values.
defaults:
  - override /algo: gradient_scaling
  - override /env: pong
  - override /network: sparse_mlp
