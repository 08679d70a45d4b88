"""`explore`: trying typed prompts on a model that stays loaded."""
