# Acrobot-v1: swing a two-link arm up.
defaults:
  - gym
  - /eval@_global_.eval: greedy
  - _self_

id: Acrobot-v1
