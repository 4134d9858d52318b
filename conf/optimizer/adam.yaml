# Adam.
_target_: torch.optim.Adam
lr: 3e-4
schedule: linear    # falls to zero at the end of the budget; or constant
warmup_steps: 0     # the rate rises from zero over this many agent steps
max_grad_norm: 0.5  # null: no clipping
betas: [0.9, 0.999]
eps: 1e-5
weight_decay: 0.0
