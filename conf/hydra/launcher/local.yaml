# Jobs side by side on this machine, which share out its cores, its GPUs and its memory.
# A sweep that names no launcher runs this way, and so does one with hydra/launcher=joblib.
n_jobs: -1  # at once. -1: as many as the machine has room for; -2: one fewer, and so on
