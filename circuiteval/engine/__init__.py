"""Interventions in, per-prompt readouts out."""
