"""Learned masks: a ranking of components, trained so that its best few keep the model's behaviour."""
