# @package _global_
# Every value depends on the network, so they all stand in the folder of the same name.
defaults:
  - optional ppo_atari: ${network}
