# An MLP on any observation, with a fitting CNN in front of each image.
_target_: rlgrad.nets.Auto
hidden: [64, 64]  # the width of each fully connected layer
activation: tanh  # or relu, elu, sigmoid
action_std: auto
