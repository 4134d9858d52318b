# @package _global_
defaults:
  - ppo_atari
  - optional ppo_pong: ${network}
