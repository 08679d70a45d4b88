"""Changes a model's weights, and measures what that did."""
