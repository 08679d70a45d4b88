"""The protocol `edit`: changing a model's weights, and measuring the effects."""
