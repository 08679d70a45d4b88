"""The table of verdicts with which the terminal and the page open: which metrics it shows, and its words."""

from collections import Counter
from collections.abc import Sequence

from circuiteval.core import listed
from circuiteval.protocols.framework.registry import protocols
from circuiteval.reporting.prose import claims, run_view
from circuiteval.results import Metric, Result
from circuiteval.results.judge import gate_or_fallback, verdict_alone, verdict_of_gates
from circuiteval.results.metric import NO_SCALE

MOST_SCORES = 8


def is_custom(metric: Metric) -> bool:
    return metric.id.startswith("CUSTOM.")  # a user's own


def with_companions(metrics: Sequence[Metric], result: Result) -> list[Metric]:
    """Return the metrics, with each gate's companion directly after it."""
    companions = {metric.companion_of: [metric] for metric in result.metrics if metric.companion_of}
    return [each for metric in metrics if not metric.companion_of for each in [metric, *companions.get(metric.id, [])]]


def headlines(result: Result, protocol: str) -> list[Metric]:
    """Return a protocol's gates and custom metrics, and those that it declares, or else its first metric."""
    own = [metric for metric in result.metrics if metric.protocol == protocol]
    declared = protocols()[protocol].headlines if protocol in protocols() else ()
    return [metric for metric in own if metric.is_gate or is_custom(metric) or metric.id in declared] or own[:1]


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


def row_verdict(result: Result, metric: Metric) -> str:
    """Return the protocol's verdict for the metric that decides it, and the gate's own verdict for any other."""
    decides = metric.id == deciding(result, metric.protocol).id
    return result.verdicts[metric.protocol] if decides else verdict_alone(metric)


def verdict_cell(result: Result, metric: Metric) -> str:
    return row_verdict(result, metric) + "*" * metric.borderline if metric.passes_at else ""


def legend(result: Result, shown: Sequence[Metric]) -> str:
    """Return the sentences below the table: the verdicts as a whole, and what the marks mean."""
    sentences = []
    judged = [metric.protocol for metric in shown if metric.passes_at]
    if len(judged) > len(set(judged)):
        sentences.append(f"{result.protocols[judged[0]].label} as a whole: {result.verdicts[judged[0]]}.")
    elif len(judged) > 1:
        if tally := run_view.tally(result):
            sentences.append(f"{tally}.")
        infos = [result.protocols[metric.protocol] for metric in shown]
        if labels := [info.label for info in infos if not info.strict]:
            sentences.append(f"{listed(labels)} only describe{'s' * (len(labels) == 1)} the circuit.")
    sentences += [f"{info.label} reads “{info.reading}”." for info in result.protocols.values() if info.reading]
    if not claims.legend(result.claims) and any(metric.ci for metric in shown):
        sentences.append("Intervals are 95%.")
    if any(metric.borderline for metric in shown):
        sentences.append("A * marks a figure of which an interval includes the threshold.")
    if any(metric.companion_of for metric in shown):
        sentences.append("A ↳ marks a companion, which decides since its gate is uninformative.")
    return " ".join(sentences)


def reason_of(metric: Metric) -> str | None:
    """Return why a metric is uninformative or has no value."""
    return metric.why_uninformative or (metric.note if metric.value is None else None)


def reasons(result: Result, shown: Sequence[Metric]) -> list[str]:
    """Say why these metrics are undefined or uninformative, unless a claim or the run's error already does."""
    remarks = {remark for claim in result.claims for remark in claim.remarks}
    tests = {claim.test.id for claim in result.claims if claim.test}
    names_by_reason: dict[str, dict[str, None]] = {}
    for metric in shown:
        info = result.protocols[metric.protocol]
        reason = reason_of(metric)
        # Two gates may be passed by equally many random sets: the words are the same, but the reason is each one's own.
        in_claim = reason in remarks and (metric.id in tests or reason == NO_SCALE or metric.value is None)
        in_error = info.error and info.error in str(result.error)
        if reason and not in_claim and not in_error:
            names_by_reason.setdefault(reason, {})[info.label if metric.passes_at else metric.id] = None
    return [f"{listed(list(names))}: {reason}" for reason, names in names_by_reason.items()]
