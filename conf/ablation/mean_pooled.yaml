description: The mean over all tokens of all prompts
name: mean_pooled
