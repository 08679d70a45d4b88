"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.figures.curves import discovery_curve as curve
from circuiteval.reporting.figures.curves import stability
