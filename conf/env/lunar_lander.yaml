# LunarLander-v3: land between the flags. Needs the box2d extra.
defaults:
  - gym
  - /eval@_global_.eval: greedy
  - _self_

id: LunarLander-v3
