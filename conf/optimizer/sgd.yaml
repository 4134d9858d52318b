# Stochastic gradient descent with momentum.
_target_: torch.optim.SGD
lr: 1e-2
momentum: 0.9  # the share of the last step that is kept
weight_decay: 0.0  # of an L2 penalty
