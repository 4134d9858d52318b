# The tasks whose published scores draw each action do so for every algorithm.
greedy: false
