"""Whether a verdict tells a good circuit from a bad one, and what speaks for a gate whose verdict doesn't.

A pass is uninformative if the empty circuit passes too, or half of the random sets do. A fail is uninformative if the
ceiling fails too. A protocol may know of another reason, which it gives as `why_uninformative`. The gate keeps
its own verdict, but its protocol's verdict is its companion's, or else inconclusive.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from circuiteval.results.metric import Baseline, Controls, Metric, ProtocolVerdict, Threshold

MOST = 0.5
KINDS_OF_SET = {"uniform": "uniform", "layer": "layer-matched"}


def controlled(metric: Metric) -> Metric:
    """A metric that has its verdict, with `informative` and its reason."""
    if metric.passes_at is None:
        return replace(metric, controls=None, why_uninformative=None)
    controls = metric.controls or Controls()
    if metric.verdict == "pass":
        reasons = _also_pass(metric.passes_at, controls, metric.baselines)
    elif controls.ceiling is not None and not metric.passes_at.passes(controls.ceiling):
        reasons = [f"Even {controls.ceiling_of} fails it, at {controls.ceiling:.3g}."]
    else:
        reasons = []
    why = " ".join(filter(None, [metric.why_uninformative, *reasons]))
    return replace(metric, informative=not why, why_uninformative=why or None)


def passing(random: Baseline) -> str:
    """Such as `3 of 20 random sets`."""
    kind = f"{KINDS_OF_SET[random.match]} " if random.match else ""
    return f"{sum(random.passes)} of {random.sets} {kind}random sets"


def speaking_for(gate: Metric, metrics: Iterable[Metric]) -> Metric | None:
    """The gate; or where it is uninformative, its companion, unless that is too."""
    if gate.informative is not False:
        return gate
    return next((each for each in metrics if each.companion_of == gate.id and each.informative is not False), None)


def verdict_alone(gate: Metric) -> ProtocolVerdict:
    """A gate's own verdict, or inconclusive where it is uninformative. No companion speaks for it."""
    return "inconclusive" if gate.informative is False else gate.verdict


def verdict_of_gates(gates: Iterable[Metric], metrics: Sequence[Metric]) -> ProtocolVerdict:
    """Their verdict together, in which companions among `metrics` speak for the uninformative ones."""
    verdicts = {metric.verdict if (metric := speaking_for(gate, metrics)) else "inconclusive" for gate in gates}
    order: tuple[ProtocolVerdict, ...] = ("fail", "undefined", "inconclusive", "pass")
    return next((verdict for verdict in order if verdict in verdicts), "info")


def verdict_of(metrics: Sequence[Metric]) -> ProtocolVerdict:
    """The verdict of the protocol that gave these metrics."""
    if metrics and all(metric.verdict == "undefined" for metric in metrics):
        return "undefined"
    return verdict_of_gates([metric for metric in metrics if metric.is_gate], metrics)


def _also_pass(threshold: Threshold, controls: Controls, baselines: list[Baseline]) -> list[str]:
    empty = controls.empty is not None and threshold.passes(controls.empty)
    reasons = [f"The empty circuit passes too ({controls.empty:.3g})."] if empty else []
    return reasons + [f"{passing(each)} pass too." for each in baselines if (each.pass_rate or 0) >= MOST]
