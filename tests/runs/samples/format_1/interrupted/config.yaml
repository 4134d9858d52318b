seed: 0
algo:
  _target_: rlgrad.algos.PPO
  horizon: 16
  episodes_per_update: null
  epochs: 8
  minibatch_size: 256
  gamma: 0.98
  targets: gae
  gae_lambda: 0.95
  standardize_targets: false
  standardize_advantages: true
  refresh_advantages: never
  clip: 0.2
  clip_schedule: constant
  value_loss: mse
  value_weight: 0.5
  entropy_weight: 0.01
  entropy_schedule: constant
  max_kl: null
env:
  _target_: rlgrad.envs.make_gym
  num_envs: 1
  processes: 1
  render: false
  clip_rewards: false
  reward_scale: 0.1
  target_score: auto
  id: CartPole-v1
network:
  _target_: rlgrad.nets.MLP
  shared: false
  init: orthogonal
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
  total_steps: 96
  total_episodes: null
  max_episode_steps: null
  stop_when_solved: false
  stop_window: 20
  torch_threads: 1
eval:
  episodes: 1
  greedy: false
  max_episode_steps: 10
  every_steps: 32
  episodes_in_training: 1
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
