# @package _global_
# The model evals on every built-in model that isn't gated
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +protocol: evals
      model: gpt2,distilgpt2,pythia-70m,smollm2
