# Adam.
_target_: torch.optim.Adam
lr: 3e-4
betas: [0.9, 0.999]  # the smoothing of gradients, and of their squares
eps: 1e-5  # added to the root of the squared gradients
weight_decay: 0.0  # of an L2 penalty
