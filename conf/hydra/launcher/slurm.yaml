# One SLURM job with a GPU for each job of the sweep. Needs the slurm extra, and a shared file system.
defaults:
  - submitit_slurm

timeout_min: 120
max_num_timeout: 3  # a job that runs out of time is queued again so often, and resumes
cpus_per_task: 4
gpus_per_node: 1
mem_gb: 32  # of host memory. The weights go straight to the GPU; with device=cpu, add what `check` estimates
array_parallelism: 16
