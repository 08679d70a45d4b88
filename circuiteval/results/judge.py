"""From a value to a verdict, and from random sets' values to a baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from circuiteval.results.controls import controlled
from circuiteval.results.metric import Baseline, Metric, Threshold, Verdict
from circuiteval.stats.bootstrap import Interval, finite

ZERO_DENOMINATOR = "Its denominator is about 0, so there is no ratio. The raw means show which."


def judge(raw: Metric, threshold: Threshold | None, why_undefined: str | None = None) -> Metric:
    """Give a metric its verdict. In `raw`, NaN is undefined and an infinity is unbounded; both become None."""
    metric = replace(raw, passes_at=threshold)
    if raw.value is None or math.isnan(raw.value):
        unknown = replace(metric, baselines=(), controls=None, why_uninformative=None)
        return replace(unknown, value=None, verdict="undefined", note=why_undefined or ZERO_DENOMINATOR)
    verdict: Verdict = "info" if threshold is None else "pass" if threshold.passes(raw.value) else "fail"
    note = raw.note or ("The ratio is unbounded." if math.isinf(raw.value) else None)
    ci = cast(Interval | None, raw.ci)
    intervals = filter(None, [ci, raw.ci_templates])
    bounds = threshold.bounds if threshold else []
    borderline = any(low <= bound <= high for low, high in intervals for bound in bounds)
    ends = None if ci is None else (finite(ci[0]), finite(ci[1]))
    judged = replace(metric, value=finite(raw.value), ci=ends, verdict=verdict, borderline=borderline, note=note)
    return controlled(judged)


def baseline_of(
    values: Sequence[float], own: float, threshold: Threshold | None, prompts: int | None, match: str | None = None
) -> Baseline | None:
    """Summarise the random sets' `values`, or return None if there are none. `own` is the circuit's value."""
    if not len(values):
        return None
    every = np.array(values, dtype=float)
    defined = every[~np.isnan(every)]
    bounded = every[np.isfinite(every)]
    passes = tuple(bool(threshold.passes(value)) for value in every) if threshold else ()
    p = None
    if threshold and len(defined) and not math.isnan(own):
        as_good = _at_least_as_good(defined, own, threshold)
        p = None if as_good is None else (1 + int(as_good.sum())) / (1 + len(defined))
    return Baseline(
        sets=len(defined),
        mean=float(bounded.mean()) if len(bounded) else None,
        sd=float(bounded.std(ddof=1)) if len(bounded) > 1 else None,
        p=p,
        pass_rate=sum(passes) / len(defined) if passes and len(defined) else None,
        dropped=len(every) - len(defined),
        unbounded=len(defined) - len(bounded),
        prompts=prompts,
        circuit_value=finite(own),
        values=tuple(bounded.tolist()),
        passes=passes,
        match=match,
    )


def rejudged(metric: Metric, threshold: Threshold | None) -> Metric:
    """Judge the same finite figures and random sets by another threshold."""
    if metric.value is None:
        return judge(metric, threshold, metric.note)
    baselines = tuple(filter(None, (_rejudged_baseline(each, threshold) for each in metric.baselines)))
    return judge(replace(metric, baselines=baselines, informative=None, why_uninformative=None), threshold)


def _rejudged_baseline(random: Baseline, threshold: Threshold | None) -> Baseline | None:
    own = math.nan if random.circuit_value is None else random.circuit_value
    return baseline_of([*random.values, *[math.nan] * random.dropped], own, threshold, random.prompts, random.match)


def _at_least_as_good(values: np.ndarray, own: float, threshold: Threshold) -> np.ndarray | None:
    if threshold.ideal is not None:
        return np.abs(values - threshold.ideal) <= abs(own - threshold.ideal)
    if len(threshold.bounds) == 2:
        return None
    return values >= own if threshold.high is None else values <= own
