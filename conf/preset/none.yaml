# @package _global_
# No tuned values: the groups' files as they stand.
