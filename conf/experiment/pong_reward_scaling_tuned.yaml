# @package _global_
# pong_reward_scaling with the changes that make it learn. It beats the opponent in minutes.
defaults:
  - pong_reward_scaling
  - _self_
  - override /optimizer: adam  # its momentum averages out noise, and halves the steps needed

train:
  total_steps: 600_000
  max_episode_steps: 5000  # room for a whole game, so that few returns are cut short
algo:
  # The return lets credit reach the move that won a point. The learned estimate keeps the
  # signal's noise low once wins and losses balance, when the batch's mean says nothing.
  signal: advantage
  standardize: true  # so the gradient keeps one size while rewards are rare
  gamma: 0.97        # a point follows its move within about 30 steps
  # An update every 512 steps, from eight games at once, which also plays much faster.
  episodes_per_update: null
  horizon: 64
  entropy_weight: 0.03  # keeps the policy trying other shots
env:
  num_envs: 8
  # With Pong-v0's random skips and sticky actions, one difference of frames shows neither the
  # ball's speed nor what the paddle will do, and learning takes many times as long.
  frame_skip: 4
  sticky_actions: 0.0
network:
  shared: true  # the estimate then costs almost nothing
optimizer:
  lr: 2e-3  # 1e-2 is too long a step for this many updates
