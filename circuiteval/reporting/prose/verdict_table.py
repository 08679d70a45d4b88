"""The words of the table of verdicts with which the terminal and the page open."""

from collections.abc import Sequence

from circuiteval.core import listed
from circuiteval.reporting.prose import claims, run_view, shown_metrics
from circuiteval.results import Metric, Result
from circuiteval.results.controls import verdict_alone
from circuiteval.results.metric import NO_SCALE


def row_verdict(result: Result, metric: Metric) -> str:
    """Return the protocol's verdict for the metric that decides it, and the gate's own verdict for any other."""
    if metric.id == shown_metrics.deciding(result, metric.protocol).id:
        return result.verdicts[metric.protocol]
    return verdict_alone(metric)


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
        protocols = [result.protocols[metric.protocol] for metric in shown]
        if labels := [info.label for info in protocols if not info.strict]:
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
