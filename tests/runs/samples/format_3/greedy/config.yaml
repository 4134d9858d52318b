seed: 0
init_from: null
policy: null
imitate:
  policy: null
  data: null
  steps: 10000
  entropy_weight: 0.2
algo:
  _target_: rlgrad.algos.PPO
  horizon: 8
  episodes_per_update: null
  epochs: 1
  minibatch_size: 16
  gamma: 0.993
  targets: gae
  gae_lambda: 0.93
  standardize_targets: false
  standardize_advantages: true
  refresh_advantages: lagged
  clip: 0.2
  clip_schedule: constant
  kl_weight: 0.0
  value_loss: mse
  value_weight: 0.5
  entropy_weight: 0.003
  entropy_schedule: constant
  max_kl: null
env:
  _target_: rlgrad.envs.make_gym
  num_envs: 2
  processes: 1
  vectorized: false
  autoreset: null
  self_play: false
  cooperative: auto
  pool_size: 8
  pool_every_steps: 20000
  frame_stack: null
  reward_weights: null
  bootstrap_truncations: true
  bootstrap_terminations: auto
  render: false
  clip_rewards: false
  reward_scale: 1.0
  target_score: auto
  kwargs: {}
  wrappers: []
  reset_options: {}
  log_info: {}
  action_mask: true
  scale_actions: true
  normalize_observations: auto
  normalize_rewards: true
  id: Pendulum-v1
network:
  _target_: rlgrad.nets.Auto
  shared: auto
  init: orthogonal
  action_std: auto
  joystick: false
  critic_hidden: null
  images: auto
  memory: null
  memory_size: 64
  sequence_length: 32
  policy_keys: null
  critic_keys: null
  hidden:
  - 4
  activation: tanh
optimizer:
  _target_: torch.optim.Adam
  lr: 0.001
  schedule: linear
  target_kl: 0.01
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
  deterministic: false
  cuda_graphs: auto
train:
  total_steps: 64
  total_episodes: null
  max_episode_steps: null
  stop_when_solved: false
  stop_is_default: false
  stop_window: 20
  stop_patience: null
  final_temperature: 1.0
  callbacks: []
  torch_threads: 1
eval:
  env:
    kwargs: {}
    wrappers: null
    reset_options: null
  episodes: 2
  opponent: auto
  seed: 3
  greedy: true
  max_episode_steps: 10
  every_steps: null
  episodes_in_training: 10
  video: false
  video_steps: 3000
log:
  every_steps: 2048
  print_every_episodes: null
  running_return_smoothing: 0.99
  to: []
  quiet: true
checkpoint:
  every_steps: 100000
  every_episodes: null
  every_seconds: 120.0
  best_window: 20
diagnostics:
  gradient_noise: false
  groups: 8
