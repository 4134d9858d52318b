# RMSprop.
_target_: torch.optim.RMSprop
lr: 7e-4
alpha: 0.99  # the smoothing of squared gradients
eps: 1e-5    # added to the root of the squared gradients
momentum: 0.0  # the share of the last step that is kept
weight_decay: 0.0  # of an L2 penalty
