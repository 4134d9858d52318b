# Whichever GPU this machine has.
name: gpu
