"""Weights & Biases. A run there is a view of the stored result, and can be sent again from it at any time."""
