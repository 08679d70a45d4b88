"""Where a protocol writes its figures. Intervals, random baselines, controls and verdicts are made here, once."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.results import Flag, Metric, Threshold
from circuiteval.results.judge import baseline_of, controlled, judge
from circuiteval.results.metric import Baseline, Controls, IntervalMethod, Ranges, cut_to, range_of
from circuiteval.stats.bootstrap import Interval, Resample, Statistic, around, finite, observed, percentiles, resampled
from circuiteval.stats.estimates import is_share, share_across_families, share_over_rows
from circuiteval.stats.jackknife import across_families
from circuiteval.stats.replicates import Replicates, replicates_of
from circuiteval.stats.sample import Sample

NO_INTERVAL = "No interval: there are too few rows, or too many resamples give no value."
BIASED = "No interval over prompts: nearly all resamples lie on one side of the estimate, so they would mislead."
NO_WIDTH = "All rows have this value, so the interval has no width. That doesn't rule out rarer cases."

E = TypeVar("E")


class Undefined(Exception):
    """Raised by a protocol that can compute nothing here. The message says why, and what to do."""


class Inapplicable(InputError):
    """Raised where a protocol's defaults don't suit the run. A bundle leaves it out, and any other run is refused."""


class Companion(NamedTuple):
    """A metric with a threshold and a verdict of its own, on which an uninformative gate falls back."""

    gate: str
    threshold: Threshold


@dataclass(frozen=True)
class Comparison(Generic[E]):
    """The same evidence, such as per-prompt readouts, for the circuit, its random sets and its controls."""

    own: E
    sample: Sample
    random: Sequence[E] = ()
    subset: tuple[E, int] | None = None  # the circuit's evidence and its size on the random sets' prompts, if fewer
    empty: E | None = None  # of the circuit with no members, on the circuit's own rows
    ceiling: tuple[str, E] | None = None  # likewise of the best that a circuit could do, and what that is
    match: str | None = None  # how `random` was drawn
    by_match: Mapping[Any, Sequence[E]] = field(default_factory=dict)  # in place of `random`: several kinds of set


@dataclass
class Findings:
    """The metrics, tables and flags of one protocol's run."""

    protocol: str
    gates: Mapping[str, Threshold] = field(default_factory=dict)
    seed: int = 0
    companions: Mapping[str, Companion] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    metrics: list[Metric] = field(default_factory=list)
    replicates: dict[str, Replicates] = field(default_factory=dict)  # by metric id
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    reading: str | None = None  # the verdict in other words
    universe: str | None = None  # where it ablated in another universe than the circuit's
    flags: list[Flag] = field(default_factory=list)  # worst first
    found: Selection | None = None  # the circuit that it found, which becomes the result's
    method: str | None = None  # for the methods paragraph, where that depends on the run

    def flag(self, kind: str, text: str) -> None:
        self.flags.append(Flag(text, kind))

    def get(self, metric_id: str) -> Metric:
        return next(metric for metric in self.metrics if metric.id == metric_id)

    def _threshold(self, metric_id: str) -> Threshold | None:
        return self.companions[metric_id].threshold if metric_id in self.companions else self.gates.get(metric_id)

    def compare(
        self, metric_id: str, statistic: Callable[[E, Resample], np.ndarray], evidence: Comparison[E], **options: Any
    ) -> Metric:
        """Add a statistic of the circuit, with its intervals, its random baselines and its controls."""

        def value_of(each: E | None, n: int = len(evidence.sample)) -> float:
            return math.nan if each is None else observed(partial(statistic, each), n)

        own, n = evidence.subset or (evidence.own, len(evidence.sample))
        kinds = evidence.by_match.items() or [(evidence.match, evidence.random)]
        options["baselines"] = [
            baseline_of([value_of(each, n) for each in sets], value_of(own, n), self._threshold(metric_id), n, match)
            for match, sets in kinds
        ]
        ceiling_of, ceiling = evidence.ceiling or (None, None)
        controls = Controls(finite(value_of(evidence.empty)), finite(value_of(ceiling)), ceiling_of)
        return self.estimate(metric_id, partial(statistic, evidence.own), evidence.sample, controls=controls, **options)

    def estimate(
        self,
        metric_id: str,
        statistic: Statistic,
        rows: Sample | int,
        *,
        smooth: bool = True,  # False for a quantile, a rank or a count, of which the jackknife gives no interval
        undefined_reason: str | None = None,  # why the value would mean nothing, if it would
        why_undefined: str | None = None,  # what to say if it comes out as NaN
        note: str | None = None,
        **known: Any,
    ) -> Metric:
        """Add a statistic of some rows, with its intervals."""
        sample = Sample.of(rows)
        value = math.nan if undefined_reason else observed(statistic, len(sample))
        if math.isnan(value):
            return self.exact(metric_id, value, undefined_reason or why_undefined, n=len(sample))
        values = resampled(statistic, sample, generator(self.seed, Stream.BOOTSTRAP))
        self.replicates[metric_id] = replicates = replicates_of(statistic, sample, values, smooth)
        method: IntervalMethod = "wilson" if is_share(statistic, len(sample)) else "bootstrap"
        ends: Interval | None
        if method == "wilson":
            ends = share_over_rows(value, sample)
            across = share_across_families(value, sample, replicates.left_out)
        else:
            ends = percentiles(values)
            across = across_families(value, replicates.left_out)
        if (ci := around(value, ends)) is None:
            note = " ".join(filter(None, [note, BIASED if ends else NO_INTERVAL]))
        known |= {"ci": ci, "ci_templates": cut_to(range_of(metric_id, method, self.ranges), across, value)}
        return self.exact(metric_id, value, ci_method=method if ci else None, n=len(sample), note=note, **known)

    def mean(self, metric_id: str, values: np.ndarray, sample: Sample | None = None) -> Metric:
        """Add the mean of some values, with its intervals."""

        def statistic(resample: Resample) -> np.ndarray:
            return resample.mean(values)

        n = len(values)
        flat = n > 1 and (values == values[0]).all() and not is_share(statistic, n)
        return self.estimate(metric_id, statistic, sample or n, note=NO_WIDTH if flat else None)

    def exact(
        self,
        metric_id: str,
        value: float,
        why_undefined: str | None = None,
        *,
        baselines: Iterable[Baseline | None] = (),  # None where there were no random sets
        **known: Any,
    ) -> Metric:
        """Add a value that needs no resampling. `known` are other fields of its `Metric`, such as `n` and `note`."""
        gate = self.companions[metric_id].gate if metric_id in self.companions else None
        raw = Metric(metric_id, float(value), baselines=tuple(filter(None, baselines)), companion_of=gate, **known)
        return self.add(judge(raw, self._threshold(metric_id), why_undefined))

    def undefined(self, metric_id: str, reason: str) -> Metric:
        return self.exact(metric_id, math.nan, reason)

    def add(self, metric: Metric) -> Metric:
        self.metrics.append(replace(metric, protocol=self.protocol))
        return self.metrics[-1]

    def mark_uninformative(self, metric_id: str, reason: str) -> None:
        """Mark a gate's verdict as uninformative, for a reason that the protocol's own control gives."""
        gate = self.get(metric_id)
        self.metrics[self.metrics.index(gate)] = controlled(replace(gate, why_uninformative=reason))
