# A small CNN on frames with their background subtracted, for any game.
_target_: rlgrad.nets.CNN
shared: true
convolutions: [[16, 4, 2], [32, 4, 2], [32, 3, 2]]  # channels, kernel, stride
columns: 0  # filters as tall as the screen, which find a pattern wherever it is from left to right
hidden: 256  # the width of each fully connected layer
layer_norm: true  # whether LayerNorm is used
input: subtract_background  # or motion: mostly what changes between frames; or unit_scale: x / 255
calibration_steps: 1600     # of untrained play, to measure the background
