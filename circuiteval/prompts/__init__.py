"""Prompts as text and as tokens, from rows or from templates."""
