# HalfCheetah-v5: run forward on six joints. Needs the mujoco extra.
defaults:
  - gym
  - /eval@_global_.eval: greedy
  - _self_

id: HalfCheetah-v5
