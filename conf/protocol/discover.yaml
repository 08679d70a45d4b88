defaults:
  - override /circuit@_global_.circuit: none

name: discover
description: Finds a circuit, and measures it on prompts that it hasn't seen
level: edges  # or nodes, neurons
positions: false  # true, or a list of positions: rank (component, position) pairs
method: auto  # relp for neurons, and otherwise learned; or eap_ig, eap; for nodes also exact
metric: ld  # or prob_diff, logprob, kl
steps: 5  # of eap_ig
training_steps: 400  # of learned
retrainings: 2  # of learned, for the stability. Each takes as long as the training; 0 skips them
held_out: 0.5  # the share of the prompts that is set aside
split_by: prompt  # or template, answer
size: null  # how many of the best to take, before pruning; null: the fewest that are faithful
within: 0.15  # how near to 1 the faithfulness of that size must be
