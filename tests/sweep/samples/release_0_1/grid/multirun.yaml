hydra:
  run:
    dir: runs/${hydra.runtime.choices.algo}_${hydra.runtime.choices.env}_${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: grid
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.sweep.dir='grid'
    - hydra.mode=MULTIRUN
    task:
    - optimizer.lr=1e-3,3e-3
    - seed=0,1
    - train.total_steps=128
    - env.num_envs=2
    - algo.horizon=32
    - eval.episodes=2
    - network.hidden=[4]
  job:
    name: compose
    chdir: null
    override_dirname: algo.horizon=32,env.num_envs=2,eval.episodes=2,network.hidden=[4],optimizer.lr=1e-3,3e-3,seed=0,1,train.total_steps=128
    id: ???
    num: ???
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /home/user
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: has_budget=True
      schema: rlgrad
      provider: rlgrad
    - path: /home/user/rlgrad/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      search: null
      experiment: null
      preset: auto
      device: auto
      optimizer: adam
      env: cartpole
      network: mlp
      algo: ppo
      tuned: preset=auto|algo=ppo|env=cartpole|network=mlp|optimizer=adam|experiment=None
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 0
init_from: null
policy: null
imitate:
  policy: null
  data: null
  steps: 10000
  entropy_weight: 0.2
env:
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
  reward_scale: 0.1
  target_score: auto
  kwargs: {}
  wrappers: []
  reset_options: {}
  log_info: {}
  action_mask: false
  scale_actions: false
  normalize_observations: false
  normalize_rewards: false
  _target_: rlgrad.envs.make_gym
  id: CartPole-v1
network:
  shared: false
  init: orthogonal
  action_std: 1.0
  joystick: false
  critic_hidden: null
  images: auto
  memory: null
  memory_size: 64
  sequence_length: 32
  policy_keys: null
  critic_keys: null
  _target_: rlgrad.nets.MLP
  hidden:
  - 4
  activation: tanh
optimizer:
  schedule: linear
  target_kl: 0.01
  warmup_steps: 0
  max_grad_norm: 0.5
  _target_: torch.optim.Adam
  lr: 0.001
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-05
  weight_decay: 0.0
device:
  name: auto
  precision: auto
  deterministic: false
  cuda_graphs: auto
train:
  total_steps: 128
  total_episodes: null
  max_episode_steps: null
  stop_when_solved: false
  stop_is_default: false
  stop_window: 20
  stop_patience: null
  final_temperature: 1.0
  callbacks: []
  torch_threads: auto
eval:
  env:
    kwargs: {}
    wrappers: null
    reset_options: null
  episodes: 2
  opponent: auto
  seed: null
  greedy: false
  max_episode_steps: 27000
  every_steps: null
  episodes_in_training: 10
  video: false
  video_steps: 3000
log:
  every_steps: 2048
  print_every_episodes: null
  running_return_smoothing: 0.99
  to: []
  quiet: false
checkpoint:
  every_steps: 100000
  every_episodes: null
  every_seconds: 120.0
  best_window: 20
diagnostics:
  gradient_noise: false
  groups: 8
algo:
  _target_: rlgrad.algos.PPO
  horizon: 32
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
  kl_weight: 0.0
  value_loss: mse
  value_weight: 0.5
  entropy_weight: 0.01
  entropy_schedule: constant
  max_kl: null
