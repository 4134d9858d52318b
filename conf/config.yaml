# Values merge in this order: the groups' files < the preset < the command line.
defaults:
  - _self_
  - algo: ppo
  - network: mlp  # before env, so that an environment can choose another
  - env: cartpole
  - optimizer: adam
  - device: auto
  - optional preset: ${algo}_${env}
  - override hydra/job_logging: none

seed: 0

train:
  total_steps: 1_000_000  # agent steps, summed over environments
  total_episodes: null    # a second budget; the run ends with the first that is spent
  stop_when_solved: false
  torch_threads: auto

eval:
  episodes: 20  # fresh episodes for the final policy; 0 skips the evaluation
  greedy: false
  max_episode_steps: 27_000

log:
  every_steps: 2048

checkpoint:
  every_steps: 100_000

hydra:
  output_subdir: null  # Hydra would write into the folder before rlgrad can see that it is taken
  run:
    dir: runs/${hydra.runtime.choices.algo}_${hydra.runtime.choices.env}_${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  sweep:
    dir: runs/sweep_${now:%Y-%m-%d_%H-%M-%S}_${unique:}
    subdir: ${hydra.job.num}
