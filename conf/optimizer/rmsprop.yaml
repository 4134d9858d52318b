# RMSprop.
_target_: torch.optim.RMSprop
lr: 7e-4
schedule: linear    # falls to zero at the end of the budget; or constant
warmup_steps: 0     # the rate rises from zero over this many agent steps
max_grad_norm: 0.5  # null: no clipping
alpha: 0.99  # the smoothing of squared gradients
eps: 1e-5
momentum: 0.0
weight_decay: 0.0
