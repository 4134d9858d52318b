# @package _global_
# episodic_ppo with the changes that make it learn. It beats the opponent in minutes.
defaults:
  - episodic_ppo
  - _self_
  - override /network: sparse_mlp  # it reads only the pixels that matter, at a fraction of the cost

train:
  total_steps: 650_000
algo:
  gamma: 0.97          # a point follows its move within about 30 steps
  minibatch_size: 256  # four gradient steps learn far too little from a whole game
  entropy_weight: 0.02  # keeps the policy trying other shots
env:
  return_ends_at: point  # later rallies only add noise to a move's return
  crop_rows: [34, 194]   # the digits of the score would make each rally look new
network:
  patches: [4, 7]  # what is learned at one pixel then holds for its neighbours
optimizer:
  lr: 1e-3  # a pixel's weights move only while it is lit, which is seldom
  schedule: linear  # the last, short steps settle the policy
