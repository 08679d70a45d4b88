"""What the model evals and their follow-ups share."""
