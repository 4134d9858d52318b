# No tuned values: the groups' files as they stand.
