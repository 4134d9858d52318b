# hydra/sweeper=optuna: a search for the highest evaluation score.
defaults:
  - sampler: tpe
  - _self_

direction: maximize
n_trials: 20
n_jobs: null      # the most trials at once. null: all that fit on this machine, or 2 on Slurm
storage: null     # a database URL, such as sqlite:///study.db, for several sweeps to share
study_name: null  # in that storage
params: null      # the search space; see conf/search/
pruner: null      # one of those below, which ends trailing runs early
pruners:          # their steps are tenths of a run's budget
  median:
    _target_: optuna.pruners.MedianPruner
    n_startup_trials: 5
    n_warmup_steps: 3
  successive_halving:
    _target_: optuna.pruners.SuccessiveHalvingPruner
    min_resource: 2
    reduction_factor: 2
