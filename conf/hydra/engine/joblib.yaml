# @package hydra.launcher
# hydra/launcher=joblib: jobs side by side on this machine. They share out its cores and GPUs.
n_jobs: -1     # at once; -1: as many as the cores allow
batch_size: 1  # jobs differ too much in length to be handed out in bundles
