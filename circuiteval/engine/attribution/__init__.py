"""Estimates of what each component, or each feature of an SAE, adds to an answer."""
