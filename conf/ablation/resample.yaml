description: The output on another of the template's counterfactuals, drawn by seed
name: resample
