"""Computing an edit of the weights, and running the model under it."""
