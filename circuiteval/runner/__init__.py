"""Resolves what the protocols need, runs them, and stores the result."""
