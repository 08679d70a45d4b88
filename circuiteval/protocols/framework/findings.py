"""Where a protocol writes its figures. Intervals, random baselines and verdicts are made here, once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from circuiteval.results.judge import ZERO_DENOMINATOR, baseline_of, judge
from circuiteval.results.metric import Baseline, Metric, Threshold
from circuiteval.results.record import Flag
from circuiteval.stats.bootstrap import Interval, Resample, Statistic, interval, observed

SIGNIFICANT = 0.05
NO_WIDTH = "All rows have this value, so the interval has no width. That doesn't rule out rarer cases."

E = TypeVar("E")


@dataclass(frozen=True)
class Comparison(Generic[E]):
    """The same evidence, such as per-prompt readouts, for the circuit and for each random set."""

    own: E
    n: int
    random: Sequence[E] = ()
    subset: tuple[E, int] | None = None  # the circuit's evidence and its size on the random sets' prompts, if fewer
    strata: np.ndarray | None = None


@dataclass
class Findings:
    protocol: str
    gates: Mapping[str, Threshold] = field(default_factory=dict)
    seed: int = 0
    metrics: list[Metric] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    reading: str | None = None  # the verdict in other words
    universe: str | None = None  # where it ablated in another universe than the circuit's
    flags: list[Flag] = field(default_factory=list)  # worst first

    def flag(self, kind: str, text: str) -> None:
        self.flags.append(Flag(text, kind))

    def get(self, metric_id: str) -> Metric:
        return next(metric for metric in self.metrics if metric.id == metric_id)

    def compare(
        self,
        metric_id: str,
        statistic: Callable[[E, Resample], np.ndarray],
        evidence: Comparison[E],
        blocked: str | None = None,
        why_undefined: str = ZERO_DENOMINATOR,
        note: str | None = None,
    ) -> Metric:
        """A statistic of a node set: for the circuit with its interval, and for each random set."""
        own, n = evidence.subset or (evidence.own, evidence.n)
        values = [observed(partial(statistic, each), n) for each in evidence.random]
        baseline = baseline_of(values, observed(partial(statistic, own), n), self.gates.get(metric_id), n)
        circuit = partial(statistic, evidence.own)
        return self.estimate(metric_id, circuit, evidence.n, evidence.strata, blocked, why_undefined, note, baseline)

    def estimate(
        self,
        metric_id: str,
        statistic: Statistic,
        n: int,
        strata: np.ndarray | None = None,
        blocked: str | None = None,
        why_undefined: str = ZERO_DENOMINATOR,
        note: str | None = None,
        baseline: Baseline | None = None,
    ) -> Metric:
        """A statistic of n rows, with its interval. `blocked` is a reason why it would mean nothing."""
        value = math.nan if blocked else observed(statistic, n)
        ci = None if math.isnan(value) else interval(statistic, n, self.seed, strata)
        if ci is None:
            lack = "No interval: there are too few rows, or too many resamples give no value."
            note = f"{note} {lack}" if note else lack
        return self.exact(metric_id, value, ci, n, baseline, note, blocked or why_undefined)

    def mean(self, metric_id: str, values: np.ndarray) -> Metric:
        note = NO_WIDTH if len(values) > 1 and (values == values[0]).all() else None
        return self.estimate(metric_id, lambda resample: resample.mean(values), len(values), note=note)

    def exact(
        self,
        metric_id: str,
        value: float,
        ci: Interval | None = None,
        n: int | None = None,
        baseline: Baseline | None = None,
        note: str | None = None,
        why_undefined: str = ZERO_DENOMINATOR,
    ) -> Metric:
        """A value that needs no resampling."""
        metric = judge(metric_id, float(value), self.gates.get(metric_id), ci, n, baseline, note, why_undefined)
        return self.add(metric)

    def undefined(self, metric_id: str, reason: str) -> Metric:
        return self.exact(metric_id, math.nan, why_undefined=reason)

    def add(self, metric: Metric) -> Metric:
        self.metrics.append(replace(metric, protocol=self.protocol))
        random = metric.baseline
        if metric.verdict == "pass" and random and random.p is not None and random.p > SIGNIFICANT:
            too_few = 1 / (1 + random.sets) > SIGNIFICANT
            self.caveats.append(
                f"{metric.id} passes, but isn't clearly better than random sets (p = {random.p:.2f}; "
                f"{sum(random.passes)} of {random.sets} pass too)."
                + too_few
                * f" With {random.sets} sets, p can't reach {SIGNIFICANT}: raise baseline.sets."
            )
        return self.metrics[-1]
