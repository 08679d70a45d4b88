"""The model as plain pieces, from which the engine computes its blocks itself."""
