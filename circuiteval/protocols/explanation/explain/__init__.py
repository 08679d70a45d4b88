"""Explain: where each node of a circuit acts, what it attends to, and which nodes act alike."""
