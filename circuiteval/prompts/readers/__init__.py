"""Prompts and tasks from files and from Python values."""
