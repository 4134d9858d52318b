# @package _global_
# pong_reinforce's algorithm and loss with the Pong preset. It beats the opponent in minutes.
# docs/algorithms.md lists what that changes, and conf/presets/reinforce.yaml has the values.
defaults:
  - override /algo: reinforce
  - override /env: pong
  - override /network: sparse_mlp
