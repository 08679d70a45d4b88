# @package _global_
# The protocols that depend on the ablation, under each of the seven
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +protocol: ablated
      ablation: mean,mean_clean,mean_pooled,mean_last,counterfactual,resample,zero
