# One SLURM job with a GPU for each job of the sweep. Needs the slurm extra, and a shared file system.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 4
gpus_per_node: 1
mem_gb: 32
array_parallelism: 16
