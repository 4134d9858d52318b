# Any Atari game from pixels, chosen by env.game.
defaults:
  - _self_
  - override /network@_global_.network: small_cnn

_target_: rlgrad.envs.Atari
game: breakout
num_envs: 16
processes: auto       # that step the environments, the main one included; auto: one for each core
render: false         # watch the first one in a window
clip_rewards: true    # to [-1, 1], for learning only
reward_scale: 1.0     # a factor after clipping, for learning only
target_score: auto    # the score that counts as solved; auto: 18 for Pong, else none
return_ends_at: life  # game, life or point; for learning only

actions: null         # a list such as [NOOP, RIGHT, LEFT]; null: all that the game uses
frame_skip: 4         # frames for each step; [2, 4] draws from 2 to 4
sticky_actions: 0.0   # the chance, for each frame, that the last action repeats
noop_max: 30          # a game starts with 1 to this many idle frames
max_frames: 108_000   # a game is cut off after 30 minutes of play

# From the screen to the observation, in this order:
channel: grey            # or red, green, blue
max_pool: true           # of the last two frames of a step
crop_rows: null          # [first, end) of the screen's rows; null: all
frame_size: [84, 84]     # height, width
resize: area             # or nearest
erase_shades: []         # these become 0
binarize: false          # every other shade becomes 255
frame_difference: false  # each frame minus the one before, in [-1, 1]; for network=mlp
frame_stack: 4
