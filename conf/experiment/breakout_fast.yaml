# @package _global_
# PPO on Breakout, for a machine with a GPU and about 16 cores. The emulators set the pace.
defaults:
  - override /algo: ppo
  - override /env: atari

train:
  total_steps: 5_000_000
env:
  game: breakout
  num_envs: 128
algo:
  minibatch_size: 512
  gamma: 0.99
  gae_lambda: 0.9
  entropy_weight: 0.02
