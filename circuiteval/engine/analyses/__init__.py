"""What the engine computes besides interventions on a circuit."""
