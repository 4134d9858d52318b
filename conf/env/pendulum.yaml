# Pendulum-v1: swing a pendulum up and hold it, with a continuous torque.
defaults:
  - gym
  - /eval@_global_.eval: greedy
  - _self_

id: Pendulum-v1
