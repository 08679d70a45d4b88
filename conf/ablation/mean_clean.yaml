description: The mean over the template's other prompts, at the same position
name: mean_clean
