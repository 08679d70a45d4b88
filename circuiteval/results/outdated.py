"""Where today's rules conclude otherwise than those that a result was stored with. The result itself never changes."""

from circuiteval.core import listed
from circuiteval.results.claims import Rules, find_claims
from circuiteval.results.judge import verdict_of
from circuiteval.results.record import Result


def changes_since_stored(result: Result, rules: Rules) -> list[str]:
    """Return a sentence for each claim that the rules judge differently, and one for the protocols' verdicts."""
    return [*_changed_claims(result, rules), *_changed_verdicts(result)]


def _changed_claims(result: Result, rules: Rules) -> list[str]:
    stored = {claim.name: claim.outcome for claim in result.claims}
    sentences = []
    untestable = []
    for claim in find_claims(result.metrics, rules):
        if claim.outcome == "not_tested":
            was_run = result.protocols.keys() & rules[claim.name].protocols
            if was_run or stored.get(claim.name, claim.outcome) != claim.outcome:
                untestable.append(claim.name)
        elif claim.outcome != stored.get(claim.name):
            sentences.append(" ".join([f"{claim.name.capitalize()}: {claim.verdict}.", *claim.remarks]))
    if untestable:
        figures = listed([next(iter(rules[name].tests)) for name in untestable])
        sentences.append(f"{listed(untestable).capitalize()}: not tested, since this result has no {figures}.")
    return sentences


def _changed_verdicts(result: Result) -> list[str]:
    changed = []
    for name, stored in result.verdicts.items():
        today = verdict_of([metric for metric in result.metrics if metric.protocol == name])
        if today != stored:
            changed.append(f"{result.protocols[name].label} {today}")
    return [f"Verdicts that change: {', '.join(changed)}."] if changed else []
