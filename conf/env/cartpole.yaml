# CartPole-v1: balance a pole. Trains in seconds.
defaults:
  - gym
  - _self_

id: CartPole-v1
