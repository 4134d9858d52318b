# An MLP on the pixels that differ from the background. The fastest, if few do.
_target_: rlgrad.nets.SparseMLP
shared: true
embedding: 128           # the width of the first layer, which has weights for each pixel
hidden: [256, 256]       # the width of each fully connected layer
init_std: 0.02           # of each pixel's weights
patches: []              # side lengths: squares of that many pixels also share weights
patch_overlap: 0.0       # how far a square's share fades out, in sides. 0: it has hard edges.
motion_gain: 0.0         # what differs between the frames of a square learns this much faster
neighbours: 0            # it also sees what lies around each object, this many pixels to each side
calibration_steps: 1600  # of untrained play, to measure the background
