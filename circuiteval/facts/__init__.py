"""Facts and questions for the model evals: reading, tokenising and matching them. Nothing here runs a model."""
