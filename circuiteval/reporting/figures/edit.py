"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.figures.panels import before_and_after
