"""Circuits, prompt sets, tasks and models, and the readers of their files."""
