# An MLP on the pixels that differ from the background. The fastest, if few do.
_target_: rlgrad.nets.SparseMLP
shared: true  # one encoder for the policy and the value, or one each
embedding: 128
hidden: [256]
init_std: 0.05           # of each pixel's weights
threshold: 20            # a pixel is lit when it is further than this from its usual shade
calibration_steps: 1600  # of untrained play, to measure the background
