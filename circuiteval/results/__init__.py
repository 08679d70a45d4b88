"""Metrics, verdicts and the stored record. Imports no torch."""

from circuiteval.results.judge import verdict_of
from circuiteval.results.metric import Baseline, Metric, Threshold
from circuiteval.results.record import Caveat, Claim, Flag, ProtocolInfo, Result, SuggestedRun, selection_of
