description: The output on the prompt's own counterfactual
name: counterfactual
