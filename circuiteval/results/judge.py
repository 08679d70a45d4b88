"""From a value and its controls to a verdict, and to whether that verdict tells a good circuit from a bad one.

A pass is uninformative if the empty circuit passes too, or half of the random sets do. A fail is uninformative if the
ceiling fails too. A protocol may know of another reason, which it gives as `why_uninformative`. The gate keeps
its own verdict, but its protocol's verdict falls back on the gate's companion, or else is inconclusive.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from circuiteval.results.metric import Baseline, Controls, Metric, ProtocolVerdict, Threshold, Verdict
from circuiteval.stats.bootstrap import Interval, finite

ZERO_DENOMINATOR = "Its denominator is about 0, so there is no ratio. The raw means show which."
UNINFORMATIVE_PASS_RATE = 0.5
KINDS_OF_SET = {"uniform": "uniform", "layer": "layer-matched"}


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


def controlled(metric: Metric) -> Metric:
    """Return a judged metric with `informative` set, and the reason if it isn't."""
    if metric.passes_at is None:
        return replace(metric, controls=None, why_uninformative=None)
    controls = metric.controls or Controls()
    if metric.verdict == "pass":
        reasons = _controls_that_pass(metric.passes_at, controls, metric.baselines)
    elif controls.ceiling is not None and not metric.passes_at.passes(controls.ceiling):
        reasons = [f"Even {controls.ceiling_of} fails it, at {controls.ceiling:.3g}."]
    else:
        reasons = []
    why = " ".join(filter(None, [metric.why_uninformative, *reasons]))
    return replace(metric, informative=not why, why_uninformative=why or None)


def gate_or_fallback(gate: Metric, metrics: Iterable[Metric]) -> Metric:
    """Return the gate, or its companion where the gate is uninformative and the companion isn't."""
    if gate.informative is not False:
        return gate
    return next((each for each in metrics if each.companion_of == gate.id and each.informative is not False), gate)


def verdict_alone(gate: Metric) -> ProtocolVerdict:
    """Return a gate's own verdict, or inconclusive where it is uninformative."""
    return "inconclusive" if gate.informative is False else gate.verdict


def verdict_of_gates(gates: Iterable[Metric], metrics: Sequence[Metric]) -> ProtocolVerdict:
    """Return the gates' joint verdict. An uninformative gate falls back on its companion among `metrics`."""
    verdicts = {verdict_alone(gate_or_fallback(gate, metrics)) for gate in gates}
    order: tuple[ProtocolVerdict, ...] = ("fail", "undefined", "inconclusive", "pass")
    return next((verdict for verdict in order if verdict in verdicts), "info")


def verdict_of(metrics: Sequence[Metric]) -> ProtocolVerdict:
    """Return the verdict of the protocol that gave these metrics."""
    if metrics and all(metric.verdict == "undefined" for metric in metrics):
        return "undefined"
    return verdict_of_gates([metric for metric in metrics if metric.is_gate], metrics)


def _controls_that_pass(threshold: Threshold, controls: Controls, baselines: Iterable[Baseline]) -> list[str]:
    empty_passes = controls.empty is not None and threshold.passes(controls.empty)
    reasons = [f"The empty circuit passes too ({controls.empty:.3g})."] if empty_passes else []
    for random in baselines:
        if (random.pass_rate or 0) >= UNINFORMATIVE_PASS_RATE:
            kind = f"{KINDS_OF_SET[random.match]} " if random.match else ""
            reasons.append(f"{sum(random.passes)} of {random.sets} {kind}random sets pass too.")
    return reasons
