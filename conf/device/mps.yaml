# The GPU of an Apple-silicon Mac.
name: mps
