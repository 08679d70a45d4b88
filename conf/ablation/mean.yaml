description: The mean over the template's counterfactuals, at the same position
name: mean
