"""Which of a run's metrics a view shows, where it has no room for all."""

from collections import Counter
from collections.abc import Sequence

from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Metric, Result
from circuiteval.results.controls import gate_or_fallback, verdict_of_gates

MOST_SCORES = 8
CUSTOM_PREFIX = "CUSTOM."  # begins the ids of a user's own metrics


def is_custom(metric: Metric) -> bool:
    return metric.id.startswith(CUSTOM_PREFIX)


def with_companions(metrics: Sequence[Metric], result: Result) -> list[Metric]:
    """Return the metrics, with each gate's companion directly after it."""
    companions = {metric.companion_of: [metric] for metric in result.metrics if metric.companion_of}
    return [each for metric in metrics if not metric.companion_of for each in [metric, *companions.get(metric.id, [])]]


def headlines(result: Result, protocol: str) -> list[Metric]:
    """Return a protocol's gates and custom metrics, or its first metric if it has neither."""
    own = [metric for metric in result.metrics if metric.protocol == protocol]
    return [metric for metric in own if metric.is_gate or is_custom(metric)] or own[:1]


def scores(result: Result) -> list[Metric]:
    """Return the custom metrics, and those of the protocols that have no gate."""
    passed_over = {gate.protocol for gate in result.gates}
    if passed_over:  # Beside gates, a protocol that feeds another is no result in itself.
        passed_over |= {name for spec in protocols().values() for name in spec.upstream}
    return [metric for metric in result.metrics if metric.protocol not in passed_over or is_custom(metric)]


def deciding(result: Result, protocol: str) -> Metric:
    """Return the metric behind a protocol's verdict: the first gate, or companion, that has that verdict."""
    own = [metric for metric in result.metrics if metric.protocol == protocol]
    gates = [metric for metric in own if metric.is_gate]
    for gate in gates:
        if verdict_of_gates([gate], own) == result.verdicts[protocol]:
            return gate_or_fallback(gate, own)
    return (gates or own)[0]


def leading(result: Result) -> list[Metric]:
    """Return the metric behind each verdict, or all the gates of a lone protocol, and then a few scores."""
    judged = {gate.protocol for gate in result.gates}
    if len(judged) == 1:
        gates = [gate_or_fallback(gate, result.metrics) for gate in result.gates]
    else:
        gates = [deciding(result, name) for name in result.verdicts if name in judged]
    others = scores(result)
    names = {metric.protocol for metric in others}
    room = max(MOST_SCORES, len(names), min(sum(map(_has_priority, others)), 2 * MOST_SCORES))
    return gates + most_important(others, room)


def most_important(metrics: Sequence[Metric], room: int) -> list[Metric]:
    """Keep the gates and normalized custom metrics, then one metric of each protocol in turn. The order stays."""
    taken: Counter[str] = Counter()
    ranks = []
    for metric in metrics:
        if _has_priority(metric):
            ranks.append(0)
        else:
            taken[metric.protocol] += 1
            ranks.append(taken[metric.protocol])
    kept = sorted(range(len(metrics)), key=ranks.__getitem__)[:room]
    return [metrics[i] for i in sorted(kept)]


def _has_priority(metric: Metric) -> bool:
    return metric.is_gate or (is_custom(metric) and metric.id.endswith(".normalized"))
