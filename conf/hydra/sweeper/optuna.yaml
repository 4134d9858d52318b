# hydra/sweeper=optuna: a search for the highest evaluation score.
defaults:
  - sampler: tpe
  - _self_

direction: maximize
n_trials: 20
n_jobs: 2         # trials that are proposed together, and so can run side by side
storage: null     # a database URL, such as sqlite:///study.db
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
