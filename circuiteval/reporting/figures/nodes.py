"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.figures.circuit import layer_by_head
from circuiteval.reporting.figures.curves import restoration
