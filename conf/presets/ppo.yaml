# Tuned values for PPO. A section applies when the run has the choices in its heading, and later
# sections win. An environment that no heading names takes those of the one that it builds on.

# For an environment that has no tuned values of its own.
env=gym,pendulum,lunar_lander,half_cheetah:
  algo:
    horizon: by_budget  # with few episodes in a rollout, a long run drifts on noise
    minibatch_size: auto
    epochs: 8
    # With a shorter view, an agent may put a risky ending off for ever. With a longer one, a robot
    # that is paid for staying upright learns to stand still.
    gamma: 0.993
    gae_lambda: 0.93
    refresh_advantages: lagged
    entropy_weight: 0.003
# A limit is on whole episodes, and its penalty is the loudest part of the reward. With the shorter
# view, an agent keeps the limit but misses the slow gains that the limit allows.
env=gym,pendulum,lunar_lander,half_cheetah constraints=set:
  algo: {gamma: 0.996, gae_lambda: 0.96}
env=gym,pendulum,lunar_lander,half_cheetah,pettingzoo optimizer=adam:
  optimizer: {lr: 1e-3}

env=pettingzoo:
  algo:
    epochs: 8
    refresh_advantages: lagged
    gae_lambda: 0.8
    entropy_weight: 0.03  # in self-play, both sides would soon repeat one game
env=pettingzoo network=auto:
  network: {hidden: [256, 256], activation: relu}  # beside such games, even this costs little

env=cartpole:
  train: {total_steps: 100_000}
  env:
    num_envs: 16
    reward_scale: 0.1  # the value network learns returns near 5 much sooner than near 50
  algo: {horizon: 64, epochs: 8, gamma: 0.98}
env=cartpole network=mlp optimizer=adam:
  optimizer: {lr: 1e-3}

env=pong network=sparse_mlp:
  train:
    total_steps: 600_000
    final_temperature: 0.125  # the trying of other shots, which training needs, costs a few points
    average_weights: 0.25
  env:
    actions: [FIRE, RIGHTFIRE, LEFTFIRE]  # stay, up, down: the other three move the paddle alike
    frame_stack: 3
    frame_size: [40, 40]
    crop_rows: [34, 194]  # the field, without the score and the walls
    max_pool: false
  network:
    embedding: 64
    hidden: [64, 64]
    init_std: 0.035
    neighbours: 12  # or else "the ball is just above my paddle" is learned anew at every height
    patches: [4, 7, 14]
    patch_overlap: 0.33
    motion_gain: 2.5
  algo:
    horizon: 128
    minibatch_size: 512
    epochs: 5
    gamma: 0.988
    gae_lambda: 0.89
    refresh_advantages: lagged
    value_weight: 2.5
    # Most advantages are noise, and a few are points. A clip would let both move the policy alike.
    kl_weight: 1.15
    clip: 3.0
    # A stalled run wins some serves and loses the others. A high bonus keeps it trying shots there.
    entropy_weight: 0.035
    entropy_schedule: linear
env=pong network=sparse_mlp optimizer=adam:
  optimizer: {lr: 1.6e-3}

# With no budget from the user, and outside a sweep, a run ends once it has won.
env=pong budget=open:
  train: {stop_when_solved: confirmed, stop_is_default: true, stop_window: 16}

# Tuned with sticky actions on Assault, Breakout, Ms. Pac-Man and Yars' Revenge.
# The games of Atari-5 are kept for testing it: do not tune on them.
env=atari,pong network=small_cnn:
  train: {total_steps: 2_000_000, final_temperature: 0.3}
  env: {frame_size: [42, 42], normalize_rewards: true}
  network: {input: motion, columns: 64, joystick: true}
  algo:
    horizon: 32
    minibatch_size: 128
    epochs: 2
    gamma: 0.98
    gae_lambda: 0.8
    refresh_advantages: lagged
    value_weight: 4.0
    kl_weight: 0.3
    clip: 0.5
    entropy_weight: 0.035
    entropy_schedule: linear
env=atari,pong network=small_cnn optimizer=adam:
  optimizer: {lr: 1.2e-3}

# The classic set-up, with the RL Zoo's settings.
env=atari,pong network=nature_cnn:
  train: {total_steps: 10_000_000}
  env: {num_envs: 8, return_ends_at: life}
  algo: {horizon: 128, epochs: 4, minibatch_size: 256, clip: 0.1, clip_schedule: linear}
env=atari,pong network=nature_cnn optimizer=adam:
  optimizer: {lr: 2.5e-4}

env=acrobot:
  train: {total_steps: 300_000}
  env: {num_envs: 16}
  algo: {epochs: 8, gae_lambda: 0.9, refresh_advantages: lagged, entropy_weight: 0.0}
env=acrobot network=auto optimizer=adam:
  optimizer: {lr: 2e-3}

env=pendulum:
  train: {total_steps: 100_000}
