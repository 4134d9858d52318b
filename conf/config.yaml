# rlgrad/config/schema.py declares each key, with its default and its meaning. The groups' files,
# the preset, the experiment and the command line then change values, in that order.
# `rlgrad-train --explain` shows where each value came from.
defaults:
  - _self_
  - algo: ppo
  - network: mlp  # before env, so that an environment can choose another
  - env: cartpole
  - optimizer: adam
  - device: auto
  - preset: auto  # or none, or a name such as ppo_cartpole
  # No file has this name. It asks rlgrad for the sections in presets/ that suit these choices.
  - tuned: preset=${preset}|algo=${algo}|env=${env}|network=${network}|optimizer=${optimizer}|experiment=${experiment}
  - hydra/engine: null  # rlgrad's settings for a launcher, which it adds when that is chosen
  - experiment: null
  - search: null  # a search space for hydra/sweeper=optuna
  - override hydra/job_logging: none

hydra:
  output_subdir: null  # Hydra would write into the folder before rlgrad can see that it is taken
  run:
    dir: runs/${hydra.runtime.choices.algo}_${hydra.runtime.choices.env}_${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: runs/sweep_${now:%Y-%m-%d_%H-%M-%S}_${unique:}
    subdir: ''  # empty: rlgrad names each job's folder by its swept values
