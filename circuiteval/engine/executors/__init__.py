"""What runs an intervention. A plain executor defines the answer, and a fast one must agree with it."""
