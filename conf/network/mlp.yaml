# Fully connected layers, for vector observations.
_target_: rlgrad.nets.MLP
shared: false
hidden: [64, 64]  # the width of each fully connected layer
activation: tanh  # or relu, elu, sigmoid
