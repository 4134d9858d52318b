# The tasks whose published scores take the most likely action do so for every algorithm.
greedy: true
