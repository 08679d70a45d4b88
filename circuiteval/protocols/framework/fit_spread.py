"""Widening a protocol's intervals by what its figures owe to the luck of a fit.

1. Fitted constants are a mean over the last half of the steps. Run the protocol again with the mean of each part of it.
2. Take each figure's SD over those runs. The parts aren't independent, so it isn't divided by the root of their number.
3. Add 1.96 of that SD to each margin, in squares: in the metrics, in the tables, and in the resamples of `compare`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import gathered_notes
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Findings
from circuiteval.protocols.framework.spec import ProtocolSpec
from circuiteval.results import Metric
from circuiteval.results.ranges import Ranges, cut_to, range_of
from circuiteval.stats.bootstrap import CRITICAL, finite


class FitSpread:
    """Widens intervals. It keeps a context for each part of the fits, so that protocols share those runs too."""

    def __init__(self) -> None:
        self._contexts: dict[int, RunContext] = {}

    def add_to(self, findings: Findings, context: RunContext, protocol: ProtocolSpec, settings: Any) -> None:
        parts = max((len(each.fit(used).parts) for each in context.fitters.values() for used in each.used), default=0)
        if parts < 2:
            return
        again = [protocol.findings(settings, context.seed) for _ in range(parts)]
        with gathered_notes():  # The first run has said them.
            for part, each in enumerate(again):
                protocol.run(self._context(context, part), settings, each)
        values = pd.DataFrame([{metric.id: metric.value for metric in each.metrics} for each in again], dtype=float)
        spread = values.std().fillna(0)
        findings.metrics = [_widened(metric, spread.get(metric.id, 0), findings.ranges) for metric in findings.metrics]
        for metric_id, own in findings.replicates.items():
            if sd := spread.get(metric_id, 0):
                # Seeded by the spread itself, so that two fits' noises are independent and a run equals itself.
                rng = generator(int(np.float64(sd).view(np.uint64)), Stream.REPLICATES)
                # The jackknife multiplies its values' variance by one less than their number.
                left_out = rng.normal(own.left_out, sd / np.sqrt(max(len(own.left_out) - 1, 1)))
                findings.replicates[metric_id] = replace(
                    own, resampled=rng.normal(own.resampled, sd), left_out=left_out
                )
        for title in set(findings.tables).intersection(*(each.tables for each in again)):
            _widen_columns(findings.tables[title], [each.tables[title] for each in again])

    def _context(self, context: RunContext, part: int) -> RunContext:
        own = self._contexts.setdefault(part, replace(context, fitters={}))
        own.fitters.update({graph: fitter.of_part(part) for graph, fitter in context.fitters.items()})
        return own


def _wider(value: Any, low: Any, high: Any, sd: Any) -> tuple[Any, Any]:
    return value - np.hypot(value - low, CRITICAL * sd), value + np.hypot(high - value, CRITICAL * sd)


def _widened(metric: Metric, sd: float, ranges: Ranges) -> Metric:
    if metric.value is None or not sd:
        return metric
    value = metric.value
    ends = range_of(metric.id, metric.ci_method, ranges)
    intervals: dict[str, Any] = {}
    borderline = metric.borderline
    for name in ("ci", "ci_templates"):
        if own := getattr(metric, name):
            low = -np.inf if own[0] is None else own[0]
            high = np.inf if own[1] is None else own[1]
            low, high = cut_to(ends, _wider(value, low, high, sd), value) or (low, high)
            intervals[name] = finite(low), finite(high)
            borderline |= any(low <= bound <= high for bound in (metric.passes_at.bounds if metric.passes_at else ()))
    return replace(metric, borderline=borderline, **intervals)


def _widen_columns(table: pd.DataFrame, again: Sequence[pd.DataFrame]) -> None:
    """Widen a table's intervals in place. It may be sorted by its figures, so rows are matched by their texts."""

    def in_order(each: pd.DataFrame) -> pd.DataFrame:
        return each.sort_values(list(each.select_dtypes(exclude=["number", "bool"]).columns), kind="stable")

    for name in [name for name in table if f"{name}_low" in table]:
        values = pd.DataFrame([in_order(each)[name].to_numpy() for each in again], columns=in_order(table).index)
        low = f"{name}_low"
        high = f"{name}_high"
        table[low], table[high] = _wider(table[name], table[low], table[high], values.std().fillna(0))
