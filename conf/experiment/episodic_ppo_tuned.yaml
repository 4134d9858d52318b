# @package _global_
# episodic_ppo with the changes that make it learn. It beats the opponent in minutes.
defaults:
  - episodic_ppo
  - _self_
  - override /network: sparse_mlp  # it reads only the pixels that matter, at a fraction of the cost

train:
  total_steps: 650_000
  average_weights: 0.25  # which evens out the noise of the last few games
algo:
  gamma: 0.97          # a point follows its move within about 30 steps
  minibatch_size: 256  # four gradient steps learn far too little from a whole game
  entropy_weight: 0.02  # keeps the policy trying other shots
env:
  return_ends_at: point  # later rallies only add noise to a move's return
  crop_rows: [34, 194]   # the digits of the score would make each rally look new
network:
  embedding: 64
  hidden: [64, 64]
  neighbours: 12       # what is learned about two objects then holds wherever they are
  patches: [4, 7, 14]  # and what is learned at one pixel holds for those around it
  patch_overlap: 0.33
  motion_gain: 2.0
optimizer:
  lr: 1e-3  # a pixel's weights move only while it is lit, which is seldom
  schedule: linear  # the last, short steps settle the policy
