# Fully connected layers, for vector observations.
_target_: rlgrad.nets.MLP
shared: false  # one encoder for the policy and the value, or one each
init: orthogonal  # or uniform, as torch's layers start
hidden: [64, 64]
activation: tanh  # or relu, elu, sigmoid
