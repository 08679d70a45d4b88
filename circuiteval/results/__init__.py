"""Metrics, verdicts, the stored record and statistics. Imports no torch."""
