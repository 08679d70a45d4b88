"""Weights & Biases. A run is always written offline first and uploaded after, so an outage loses nothing."""
