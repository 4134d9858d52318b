# Any Atari game from pixels, chosen by env.game.
# The rules of play and the steps from screen to observation are in rlgrad/envs/atari/game.py.
defaults:
  - _self_
  - override /network@_global_.network: small_cnn

_target_: rlgrad.envs.Atari
game: breakout
num_envs: 16
processes: auto
clip_rewards: true
return_ends_at: life
