# @package _global_
# The classic set-up, with the RL Zoo's settings.
defaults:
  - _self_
  - optional nature_cnn: ${optimizer}

train:
  total_steps: 10_000_000
env:
  num_envs: 8
  return_ends_at: life
algo:
  horizon: 128
  epochs: 4
  minibatch_size: 256
  clip: 0.1
  clip_schedule: linear
