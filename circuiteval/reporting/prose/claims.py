"""The claims in words, with which every view of a result opens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from circuiteval.core import listed
from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.results import Claim, Result
from circuiteval.results.outdated import changes_since_stored

LEGEND = (
    "The behaviour is the preference for the answer (LD), from 0% with everything ablated to 100% in the full model. "
    "Intervals are 95%, over prompts."
)
OUTDATED = "These are an earlier release's conclusions. Run it again before you quote them. By today's rules:"


class Statement(NamedTuple):
    """A claim's outcome and its reasons. Claims that have the same ones share a statement."""

    heading: str  # such as "Sufficient: not supported."
    outcome: str
    text: str
    command: str | None = None  # a run that may decide the claim

    def __str__(self) -> str:
        return f"{self.heading} {self.text}".strip()


def statements(claims: Sequence[Claim]) -> list[Statement]:
    """Return the statements of a run's tested claims."""
    alike: dict[object, list[Claim]] = {}
    for claim in claims:
        if claim.outcome != "not_tested":
            alike.setdefault((claim.verdict, *(claim.remarks or [claim.name])), []).append(claim)
    merged = [replace(group[0], name=listed([each.name for each in group])) for group in alike.values()]
    return statements_under([(claim, "") for claim in merged])


def statements_under(claims: Sequence[tuple[Claim, str]]) -> list[Statement]:
    """Return a statement of each claim and the settings where it holds. Shared advice follows the last claim."""
    advice = [_advice(claim) for claim, _ in claims]
    made = []
    for i, (claim, where) in enumerate(claims):
        heading = f"{claim.name.capitalize()}: {claim.verdict}{f' ({where})' if where else ''}."
        text, command = ("", None) if advice[i] in advice[i + 1 :] else advice[i]
        made.append(Statement(heading, claim.outcome, " ".join(filter(None, [*claim.remarks, text])), command))
    return made


def untested(claims: Sequence[Claim]) -> str:
    """Name the claims that weren't tested, as in `Not tested: necessary (run faith) and general (run d07).`"""
    left = [claim for claim in claims if claim.outcome == "not_tested"]
    names = [claim.name + f" (run {claim_rules()[claim.name].protocols[0]})" * (not claim.skipped) for claim in left]
    reasons = [remark for claim in left if claim.skipped for remark in claim.remarks]
    return " ".join([f"Not tested: {listed(names)}.", *reasons]) if left else ""


def legend(claims: Sequence[Claim]) -> str:
    return LEGEND if any(claim.figure for claim in claims) else ""


def outdated(result: Result) -> list[str]:
    """Return a warning and today's conclusions, if the result was stored under rules that concluded otherwise."""
    changes = changes_since_stored(result, claim_rules())
    return [OUTDATED, *changes] if changes else []


def _advice(claim: Claim) -> tuple[str, str | None]:
    """Return the text and the command of the run that may decide a claim."""
    if (step := claim.next_step) is None:
        return "", None
    if step.command:
        return f"{step.text}:", step.command
    return f"{step.text} ({', '.join(f'{key}={value}' for key, value in step.overrides.items())}).", None
