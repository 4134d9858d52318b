# RMSprop.
_target_: torch.optim.RMSprop
lr: 7e-4
alpha: 0.99  # the smoothing of squared gradients
eps: 1e-5
momentum: 0.0
weight_decay: 0.0
