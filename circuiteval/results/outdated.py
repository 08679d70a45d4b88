"""Where today's rules conclude otherwise than those that a result was stored with. The result itself never changes."""

from circuiteval.core import listed
from circuiteval.results.claims import RULES, find_claims
from circuiteval.results.controls import verdict_of
from circuiteval.results.record import Result


def changes_since_stored(result: Result) -> list[str]:
    """A sentence for each claim that today's rules judge differently, and one for the protocols' verdicts."""
    stored = {claim.name: claim.outcome for claim in result.claims}
    sentences, lacking = [], []
    for claim in find_claims(result.metrics):
        if claim.outcome == "not_tested":
            was_run = RULES[claim.name].tests.keys() & result.protocols.keys()
            lacking += [claim.name] if was_run or stored.get(claim.name, claim.outcome) != claim.outcome else []
        elif claim.outcome != stored.get(claim.name):
            sentences.append(" ".join([f"{claim.name.capitalize()}: {claim.verdict}.", *claim.remarks]))
    if lacking:
        figures = listed([next(iter(RULES[name].tests.values())) for name in lacking])
        sentences.append(f"{listed(lacking).capitalize()}: not tested, since this result has no {figures}.")
    verdicts = {name: verdict_of([m for m in result.metrics if m.protocol == name]) for name in result.verdicts}
    changed = [
        f"{result.protocols[name].label} {today}" for name, today in verdicts.items() if today != result.verdicts[name]
    ]
    return sentences + ([f"Verdicts that change: {', '.join(changed)}."] if changed else [])
