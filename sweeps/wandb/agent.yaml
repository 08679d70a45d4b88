# A W&B Sweep, for spreading jobs over machines:
#   wandb sweep --project circuiteval sweeps/wandb/agent.yaml
#   wandb agent ENTITY/circuiteval/SWEEP_ID
# Each parameter is an override. The agent starts one job at a time, so never add Hydra's -m.
name: ablations
program: circuiteval
method: grid
metric:
  name: FAITH/normalized
  goal: maximize
parameters:
  protocol:
    values: [faith, c20]
  ablation:
    values: [mean, mean_clean, mean_pooled, mean_last, counterfactual, resample, zero]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - ${args_no_hyphens}
