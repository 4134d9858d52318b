# A PettingZoo environment, chosen by env._target_: agents that share a policy, or self-play.
defaults:
  - _self_
  - override /network@_global_.network: auto

_target_: ???
action_mask: true
scale_actions: true
normalize_observations: auto
normalize_rewards: true
