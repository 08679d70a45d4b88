"""Metrics, verdicts and the stored record. Imports no torch."""

from circuiteval.results.conclusions import Claim
from circuiteval.results.controls import verdict_of
from circuiteval.results.flags import Flag, SuggestedRun
from circuiteval.results.metric import Baseline, Metric, Threshold
from circuiteval.results.protocol_info import Description, ProtocolInfo
from circuiteval.results.record import Caveat, Result, selection_of
