# Tuned values for A2C. ppo.yaml says how the sections apply.

env=gym,pettingzoo:
  env: {num_envs: 16}
  algo: {horizon: 16, gae_lambda: 0.9, standardize_advantages: true, entropy_weight: 0.003}
env=gym,pettingzoo optimizer=adam:
  optimizer: {lr: 2e-3}

env=cartpole:
  train: {total_steps: 400_000}
  env:
    num_envs: 32
    reward_scale: 0.1  # the value network learns returns near 5 much sooner than near 50
  algo: {horizon: 16, entropy_weight: 0.0}
env=cartpole network=mlp optimizer=adam:
  optimizer: {lr: 2e-3}
