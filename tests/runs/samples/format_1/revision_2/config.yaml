seed: 0
init_from: null
algo:
  _target_: rlgrad.algos.PPO
  horizon: 16
  episodes_per_update: null
  epochs: 1
  minibatch_size: 256
  gamma: 0.99
  targets: gae
  gae_lambda: 0.9
  standardize_targets: false
  standardize_advantages: true
  refresh_advantages: lagged
  clip: 0.2
  clip_schedule: constant
  value_loss: mse
  value_weight: 0.5
  entropy_weight: 0.003
  entropy_schedule: constant
  max_kl: null
env:
  _target_: rlgrad.envs.make_gym
  num_envs: 1
  processes: 1
  render: false
  clip_rewards: false
  reward_scale: 1.0
  target_score: auto
  kwargs: {}
  wrappers:
  - _target_: gymnasium.wrappers.NormalizeObservation
  log_info: {}
  action_mask: true
  scale_actions: true
  normalize_observations: auto
  normalize_rewards: true
  revision: 2
  id: CartPole-v1
network:
  _target_: rlgrad.nets.Auto
  shared: auto
  init: orthogonal
  action_std: 1.0
  memory: null
  memory_size: 64
  sequence_length: 32
  hidden:
  - 4
  activation: tanh
optimizer:
  _target_: torch.optim.Adam
  lr: 0.001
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
  stop_is_default: false
  stop_window: 20
  torch_threads: 1
  ranks: 1
eval:
  episodes: 1
  greedy: false
  max_episode_steps: 27000
  every_steps: null
  episodes_in_training: 10
  video: false
  video_steps: 3000
log:
  every_steps: 32
  print_every_episodes: null
  running_return_smoothing: 0.99
checkpoint:
  every_steps: 100000
  every_episodes: null
  every_seconds: 120.0
  best_window: 20
diagnostics:
  gradient_noise: false
  groups: 8
