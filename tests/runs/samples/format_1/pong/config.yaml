seed: 0
algo:
  _target_: rlgrad.algos.PPO
  horizon: 16
  episodes_per_update: null
  epochs: 5
  minibatch_size: 512
  gamma: 0.98
  targets: gae
  gae_lambda: 0.9
  standardize_targets: false
  standardize_advantages: true
  refresh_advantages: lagged
  clip: 0.2
  clip_schedule: constant
  value_loss: mse
  value_weight: 0.5
  entropy_weight: 0.01
  entropy_schedule: constant
  max_kl: null
env:
  _target_: rlgrad.envs.Atari
  num_envs: 1
  processes: 1
  render: false
  clip_rewards: true
  reward_scale: 1.0
  target_score: auto
  game: pong
  return_ends_at: point
  actions:
  - FIRE
  - RIGHTFIRE
  - LEFTFIRE
  frame_skip: 4
  sticky_actions: 0.0
  noop_max: 30
  max_frames: 108000
  channel: grey
  max_pool: false
  crop_rows:
  - 34
  - 194
  frame_size:
  - 10
  - 10
  resize: area
  erase_shades: []
  binarize: false
  frame_difference: false
  frame_stack: 2
network:
  _target_: rlgrad.nets.SparseMLP
  shared: true
  init: uniform
  embedding: 2
  hidden:
  - 4
  init_std: 0.02
  calibration_steps: 16
optimizer:
  _target_: torch.optim.Adam
  lr: 0.00125
  schedule: linear
  warmup_steps: 0
  max_grad_norm: 0.5
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-05
  weight_decay: 0.0
device:
  name: cpu
  precision: fp32
train:
  total_steps: 64
  total_episodes: null
  max_episode_steps: null
  stop_when_solved: false
  stop_window: 20
  torch_threads: 1
eval:
  episodes: 1
  greedy: false
  max_episode_steps: 10
log:
  every_steps: 2048
  print_every_episodes: null
  running_return_smoothing: 0.99
checkpoint:
  every_steps: 100000
  every_episodes: null
  best_window: 20
diagnostics:
  gradient_noise: false
  groups: 8
