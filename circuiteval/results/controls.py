"""Whether a verdict tells a good circuit from a bad one, and the fallback for a gate whose verdict doesn't.

A pass is uninformative if the empty circuit passes too, or half of the random sets do. A fail is uninformative if the
ceiling fails too. A protocol may know of another reason, which it gives as `why_uninformative`. The gate keeps
its own verdict, but its protocol's verdict falls back on the gate's companion, or else is inconclusive.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from circuiteval.results.metric import Baseline, Controls, Metric, ProtocolVerdict, Threshold

UNINFORMATIVE_PASS_RATE = 0.5
KINDS_OF_SET = {"uniform": "uniform", "layer": "layer-matched"}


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
