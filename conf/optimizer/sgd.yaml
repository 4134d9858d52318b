# Stochastic gradient descent with momentum.
_target_: torch.optim.SGD
lr: 1e-2
schedule: linear    # falls to zero at the end of the budget; or constant
warmup_steps: 0     # the rate rises from zero over this many agent steps
max_grad_norm: 0.5  # null: no clipping
momentum: 0.9
weight_decay: 0.0
