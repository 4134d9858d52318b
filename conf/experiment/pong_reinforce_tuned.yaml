# @package _global_
# pong_reinforce with the changes that make it learn. It beats the opponent in minutes.
defaults:
  - pong_reinforce
  - _self_

train:
  total_steps: 600_000
  max_episode_steps: 5000  # room for a whole game, so that few returns are cut short
algo:
  # Once wins and losses balance, the batch's mean says nothing about any one rally.
  baseline: value
  gamma: 0.97  # a point follows its move within about 30 steps
  # An update every 512 steps, from eight games at once, which also plays much faster.
  episodes_per_update: null
  horizon: 64
  entropy_weight: 0.03  # keeps the policy trying other shots
env:
  num_envs: 8
  frame_skip: 4          # a quarter of the decisions share the credit for each point
  return_ends_at: point  # later rallies only add noise to a move's return
  reward_scale: 1.0      # the baseline's loss would vanish beside the policy's
network:
  hidden: [200]  # it learns as well, at under half the cost
  shared: true   # the baseline then costs almost nothing
optimizer:
  lr: 2e-3  # a pixel's weights move only while it changes, which is seldom
