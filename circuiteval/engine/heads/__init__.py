"""Measurements of attention heads in the untouched model."""
