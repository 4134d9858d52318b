# Any Atari game from pixels, chosen by env.game.
defaults:
  - _self_
  - override /network@_global_.network: small_cnn

_target_: rlgrad.envs.Atari
game: breakout
num_envs: 16
processes: auto       # that step the environments, the main one included; auto: one for each core
clip_rewards: true    # to [-1, 1], for learning only
target_score: auto    # the score that counts as solved; auto: 18 for Pong, else none
return_ends_at: life  # game, life or point; for learning only

actions: null         # a list such as [NOOP, RIGHT, LEFT]; null: all that the game uses
frame_skip: 4
sticky_actions: 0.0   # the chance, for each frame, that the last action repeats
noop_max: 30          # a game starts with 1 to this many idle frames
max_frames: 108_000   # a game is cut off after 30 minutes of play

frame_stack: 4
frame_size: [84, 84]  # height, width
crop_rows: null       # [first, end) of the screen's rows; null: all
resize: area          # or nearest
max_pool: true        # of the last two frames of a step
