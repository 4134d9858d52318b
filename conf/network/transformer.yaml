# As auto, followed by attention over the last steps, for tasks that need memory.
defaults:
  - auto
  - _self_

memory: transformer
sequence_length: 16
