# @package hydra
# hydra/sweeper=optuna: a search for the highest evaluation score.
sweeper:
  direction: maximize
  n_trials: 20
  n_jobs: 2  # trials that are proposed together, and so can run side by side
  sampler:
    seed: 0  # so that a repeated command proposes the same trials, and skips the finished ones
hydra_logging:
  loggers:
    alembic:  # Optuna imports it, and it announces each of its parts
      level: WARNING
