# Stochastic gradient descent with momentum.
_target_: torch.optim.SGD
lr: 1e-2
momentum: 0.9
weight_decay: 0.0
