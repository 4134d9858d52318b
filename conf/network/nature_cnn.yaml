# The classic Atari CNN (Mnih et al. 2015), on 84x84 frames.
_target_: rlgrad.nets.CNN
shared: true
convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]  # channels, kernel, stride
columns: 0               # filters as tall as the screen; 0: none
hidden: 512              # the width of each fully connected layer
layer_norm: false        # whether LayerNorm is used
input: unit_scale        # x / 255; or subtract_background, motion
calibration_steps: 1600  # of untrained play, if the background is subtracted
