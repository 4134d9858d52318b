# An MLP on the pixels that differ from the background. The fastest, if few do.
_target_: rlgrad.nets.SparseMLP
shared: true  # one encoder for the policy and the value, or one each
init: orthogonal  # or uniform, as torch's layers start
embedding: 128
hidden: [256, 256]
init_std: 0.02           # of each pixel's weights
calibration_steps: 1600  # of untrained play, to measure the background
