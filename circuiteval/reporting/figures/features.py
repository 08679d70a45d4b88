"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.figures.follow_ups import features
