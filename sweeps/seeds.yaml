# @package _global_
# All protocols under five seeds, each with its own prompts and random sets
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +protocol: all
      seed: 0,1,2,3,4
