# Draws every trial at random.
_target_: optuna.samplers.RandomSampler
seed: 0
