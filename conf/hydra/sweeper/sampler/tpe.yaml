# Proposes settings near those that have scored well.
_target_: optuna.samplers.TPESampler
seed: 0
n_startup_trials: 10  # which are drawn at random
