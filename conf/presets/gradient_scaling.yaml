# Tuned values for gradient scaling. ppo.yaml says how the sections apply.

env=gym,pettingzoo optimizer=adam:
  optimizer: {lr: 3e-3}

env=cartpole:
  train: {total_steps: 400_000}
  env: {num_envs: 32}
  algo: {episodes_per_update: null, horizon: 32}
env=cartpole network=mlp optimizer=adam:
  optimizer: {lr: 5e-3}

env=pong:
  train: {total_steps: 1_500_000}
  env:
    num_envs: 32
    actions: [FIRE, RIGHTFIRE, LEFTFIRE]  # stay, up, down: the other three move the paddle alike
  algo:
    episodes_per_update: null
    horizon: 16
    # Once wins and losses balance, the batch's mean return says nothing about any one rally.
    # Without a learned estimate, noise then hides how to return the serves that it loses.
    signal: advantage
    # A batch holds about seven rallies. Standardised, one of easy wins would weigh as much as one
    # with a rare loss.
    standardize: false
    entropy_weight: 0.012
    entropy_schedule: linear
env=pong network=sparse_mlp:
  train: {final_temperature: 0.125, average_weights: 0.07}
  env: {frame_stack: 3, frame_size: [40, 40], crop_rows: [34, 194], max_pool: false}
  network:
    embedding: 64
    hidden: [64]
    init_std: 0.005
    neighbours: 12
    patches: [4, 7, 14]
    patch_overlap: 0.33
    motion_gain: 6.0  # each sample serves for one step, which must suffice to learn speeds
  algo:
    gamma: 0.985
    value_weight: 0.1  # whole returns are noisy targets, and would swamp the policy's features
  optimizer: {max_grad_norm: 5.0}
env=pong network=sparse_mlp optimizer=adam:
  optimizer: {lr: 2.8e-3, betas: [0.8, 0.99], eps: 3e-5}

# With no budget from the user, and outside a sweep, a run ends once it has won.
env=pong budget=open:
  train: {stop_when_solved: confirmed, stop_is_default: true, stop_window: 16}
