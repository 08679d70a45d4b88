"""B − A for each metric of two stored results, with intervals that are paired where the prompts are the same."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from circuiteval.results.identity import identity
from circuiteval.results.metric import Metric, Ranges, cut_to, range_of
from circuiteval.results.migrations import REDEFINED_METRICS
from circuiteval.results.record import Result
from circuiteval.stats.bootstrap import Interval, finite
from circuiteval.stats.replicates import Replicates, difference_intervals

Method = Literal["paired", "independent", "from_intervals"]
UNPAIRED_NOTES: dict[Method | None, str] = {
    "independent": "The two runs' prompts aren't the same for {}, so they are treated as independent.",
    "from_intervals": "A run has no replicates of {}, so the interval is made of the two runs' own, as if they were "
    "independent, and may be much too wide. A metric with an exact interval never has replicates; nor does a run of "
    "the first release, or one that lacks its replicates.npz.",
}
ROUNDING_GAP = 1e-5  # float32 gives the same run figures this far apart, with other threads or another engine
MOST_NAMED = 3  # metrics that a note names


@dataclass(frozen=True)
class Difference:
    """One metric in two runs."""

    id: str
    a: float | None
    b: float | None
    difference: float | None = None  # b − a
    ci: tuple[float | None, float | None] | None = None  # 95%, over prompts; a null end is unbounded
    ci_templates: tuple[float, float] | None = None
    method: Method | None = None  # of its intervals
    note: str | None = None  # why there is no difference, or no interval

    @property
    def holds_zero(self) -> bool | None:
        """Whether either interval includes 0, to within rounding. None if there is no interval."""
        intervals = [each for each in (self.ci, self.ci_templates) if each]
        held = [(low or 0) <= ROUNDING_GAP and (high or 0) >= -ROUNDING_GAP for low, high in intervals]
        return any(held) if held else None

    def to_row(self) -> dict[str, object]:
        """Return its row of `compare.csv`."""
        row: dict[str, object] = {"id": self.id, "a": self.a, "b": self.b, "difference": self.difference}
        row["ci_low"], row["ci_high"] = self.ci or (None, None)
        row["ci_templates_low"], row["ci_templates_high"] = self.ci_templates or (None, None)
        return row | {"holds_zero": self.holds_zero, "method": self.method, "note": self.note}


def differences_of(a: Result, b: Result, ranges: Ranges) -> list[Difference]:
    """Return B − A for each metric that both have. `ranges` bound the intervals across templates."""
    theirs = {metric.id: metric for metric in b.metrics}
    return [_difference(metric, theirs[metric.id], a, b, ranges) for metric in a.metrics if metric.id in theirs]


def notes_on(differences: Iterable[Difference]) -> list[str]:
    """Say which intervals aren't paired, and why."""
    notes = []
    every = [each for each in differences if each.method]
    for method, text in UNPAIRED_NOTES.items():
        if ids := list(dict.fromkeys(each.id for each in every if each.method == method)):
            some = ", ".join(ids[:MOST_NAMED]) + (f" and {len(ids) - MOST_NAMED} more" if ids[MOST_NAMED:] else "")
            notes.append(text.format("any metric" if all(each.method == method for each in every) else some))
    return notes


def _difference(one: Metric, other: Metric, a: Result, b: Result, ranges: Ranges) -> Difference:
    if one.value is None or other.value is None:
        side, without = ("A", one) if one.value is None else ("B", other)
        return Difference(one.id, one.value, other.value, note=f"{side} has no value. {without.note}")
    if one.id in REDEFINED_METRICS and a.protocols[one.protocol].version != b.protocols[other.protocol].version:
        return Difference(one.id, one.value, other.value, note="It means something else in the earlier release.")
    difference = other.value - one.value
    ci: Interval | None = None
    across: Interval | None = None
    method: Method | None = None
    same = one == other and identity(a) == identity(b)
    if one.id in a.replicates and one.id in b.replicates:
        if one.ci_method == other.ci_method == "wilson" and not same:
            ci, across = _newcombe_intervals(one, other, a.replicates[one.id], b.replicates[one.id])
        else:
            ci, across = difference_intervals(difference, a.replicates[one.id], b.replicates[one.id])
            low, high = range_of(one.id, None, ranges)
            across = cut_to((low - high, high - low), across, difference)
        method = "paired" if a.replicates[one.id].rows == b.replicates[one.id].rows else "independent"
    elif one.ci and same:
        ci = (0.0, 0.0)
        method = "paired"
    elif one.ci and other.ci:
        ci = _from_intervals(one, other)
        method = "from_intervals"
    note = None if ci else "Resampling gives it no interval." if one.ci or other.ci else "The metric has no interval."
    ends = ci and (finite(ci[0]), finite(ci[1]))
    return Difference(one.id, one.value, other.value, difference, ends, across, method, note)


def _newcombe_intervals(
    one: Metric, other: Metric, a: Replicates, b: Replicates
) -> tuple[Interval | None, Interval | None]:
    """Return the intervals of a difference of shares. Resampling would put 0 of 5 and 5 of 5 exactly 1 apart."""
    over_prompts = _from_intervals(one, other, _correlation(a.resampled, b.resampled) if a.rows == b.rows else 0)
    if not (one.ci_templates and other.ci_templates):
        return over_prompts, None
    correlation = _correlation(a.left_out, b.left_out) if a.families == b.families else 0
    one, other = (replace(each, ci=each.ci_templates) for each in (one, other))
    return over_prompts, _from_intervals(one, other, correlation)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if len(a) == len(b) > 0 and np.ptp(a) and np.ptp(b) else 0


def _from_intervals(a: Metric, b: Metric, correlation: float = 0) -> Interval | None:
    """Return an interval of B − A from the two runs' own, whose margins add in squares (Zou and Donner's method)."""

    def margins(metric: Metric) -> list[float]:
        assert metric.ci and metric.value is not None
        low, high = metric.ci
        return [math.inf if low is None else metric.value - low, math.inf if high is None else high - metric.value]

    def joined(x: float, y: float) -> float:
        return math.sqrt(max(x**2 + y**2 - 2 * correlation * x * y, 0)) if correlation else math.hypot(x, y)

    assert a.value is not None and b.value is not None
    a_below, a_above = margins(a)
    b_below, b_above = margins(b)
    difference = b.value - a.value
    if min(a_below, a_above, b_below, b_above) < 0:
        return None
    return difference - joined(b_below, a_above), difference + joined(b_above, a_below)
