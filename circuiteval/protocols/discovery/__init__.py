"""Ranking a model's components, and judging a ranking."""
