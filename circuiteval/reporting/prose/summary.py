"""The sentences with which every view of a result opens: its claims, and a line for each protocol."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from circuiteval.core import listed
from circuiteval.reporting.prose import formatting
from circuiteval.results import Claim, Metric, Result
from circuiteval.results.claims import RULES
from circuiteval.results.controls import speaking_for, verdict_of_gates
from circuiteval.results.metric import NO_SCALE
from circuiteval.results.outdated import changes_since_stored

KEY = (
    "The behaviour is the preference for the answer (LD), from 0% with everything ablated to 100% in the full model. "
    "Intervals are 95%, over prompts."
)


class Statement(NamedTuple):
    """A claim's outcome in words. Claims that have the same reason share one."""

    heading: str  # such as "Sufficient: not supported."
    outcome: str
    text: str
    command: str | None = None  # which may decide it

    def __str__(self) -> str:
        return f"{self.heading} {self.text}".strip()


def statements(claims: Sequence[Claim]) -> list[Statement]:
    """One for each tested claim of a run."""
    alike: dict[object, list[Claim]] = {}
    for claim in claims:
        if claim.outcome != "not_tested":
            alike.setdefault((claim.verdict, *(claim.remarks or [claim.name])), []).append(claim)
    merged = [replace(group[0], name=listed([each.name for each in group])) for group in alike.values()]
    return placed_statements(merged, [""] * len(merged))


def placed_statements(claims: Sequence[Claim], places: Sequence[str]) -> list[Statement]:
    """Each claim, with the settings under which it was judged. A command stands after the last claim it may decide."""
    made = []
    for i, (claim, place) in enumerate(zip(claims, places, strict=True)):
        heading = f"{claim.name.capitalize()}: {claim.verdict}{f' ({place})' if place else ''}."
        advice, command = ("", None) if _advice(claim) in map(_advice, claims[i + 1 :]) else _advice(claim)
        made.append(Statement(heading, claim.outcome, " ".join(filter(None, [*claim.remarks, advice])), command))
    return made


def untested(claims: Sequence[Claim]) -> str:
    """Such as `Not tested: necessary (run faith) and general (run d07).`"""
    names = [claim.name for claim in claims if claim.outcome == "not_tested"]
    each = [f"{name} (run {next(iter(RULES[name].tests))})" for name in names]
    return f"Not tested: {listed(each)}." if each else ""


def key(claims: Sequence[Claim]) -> str:
    return KEY if any(claim.figure for claim in claims) else ""


def outdated(result: Result) -> list[str]:
    """Where the result was stored under other rules: a warning, and what today's would conclude."""
    changes = changes_since_stored(result)
    warning = "These are an earlier release's conclusions. Run it again before you quote them. By today's rules:"
    return [warning, *changes] if changes else []


def deciding(result: Result, protocol: str) -> Metric:
    """The figure behind a protocol's verdict: its first gate, or companion, that has that verdict."""
    own = [metric for metric in result.metrics if metric.protocol == protocol]
    gates, verdict = [metric for metric in own if metric.is_gate], result.verdicts[protocol]
    for gate in gates:
        if verdict_of_gates([gate], own) == verdict:
            return speaking_for(gate, own) or gate
    return (gates or own)[0]


def reasons(result: Result, shown: Sequence[Metric]) -> list[str]:
    """Why these figures are undefined or uninformative. What a claim or the run's error says isn't said again."""
    said = {remark for claim in result.claims for remark in claim.remarks}
    tests = {claim.test.id for claim in result.claims if claim.test}
    labels: dict[str, dict[str, None]] = {}
    for metric in shown:
        error = result.protocols[metric.protocol].error
        reason = metric.why_uninformative or (metric.note if metric.value is None else None)
        # Two gates that as many random sets pass have the same words, but each has its own reason.
        is_said = reason in said and (metric.id in tests or reason == NO_SCALE or metric.value is None)
        if reason and not is_said and not (error and error in str(result.error)):
            name = formatting.label(result, metric.protocol) if metric.threshold else metric.id
            labels.setdefault(reason, {})[name] = None
    return [f"{listed(list(names))}: {reason}" for reason, names in labels.items()]


def _advice(claim: Claim) -> tuple[str, str | None]:
    if (step := claim.next_step) is None:
        return "", None
    if step.command:
        return f"{step.text}:", step.command
    return f"{step.text} ({', '.join(f'{key}={value}' for key, value in step.overrides.items())}).", None
