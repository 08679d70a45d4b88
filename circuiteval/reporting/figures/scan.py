"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.figures.panels import boundary_fame, consistency_fame, domains, templates, topics
