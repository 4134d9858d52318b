# Any Gymnasium environment, chosen by env.id: ID, or MODULE:ID for your own.
defaults:
  - _self_
  - override /network@_global_.network: auto

_target_: rlgrad.envs.make_gym
id: ???  # as `gymnasium.make` takes it
action_mask: true
scale_actions: true
normalize_observations: auto
normalize_rewards: true
