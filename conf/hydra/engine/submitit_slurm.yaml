# @package hydra.launcher
# hydra/launcher=submitit_slurm: a job that is preempted or out of time is requeued, and resumes.
name: rlgrad
partition: null
account: null
cpus_per_task: 2
gpus_per_node: null
mem_gb: 4
timeout_min: 60
signal_delay_s: 120  # a job saves and requeues itself this long before its time is up
max_num_timeout: 50  # and does so at most this often
