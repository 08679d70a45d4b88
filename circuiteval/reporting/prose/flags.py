"""Moved."""

# ruff: noqa: F401
from circuiteval.reporting.prose.run_view import group_flags
