"""A comparison of two runs, and the differences of their metrics, in words."""

from collections.abc import Sequence

from circuiteval.core import counted, listed
from circuiteval.reporting.prose.run_view import subject
from circuiteval.results.comparison import Comparison
from circuiteval.results.differences import Difference
from circuiteval.results.naming import circuit_name

MOST_NAMED = 12  # members that only one circuit has


def sides(comparison: Comparison) -> list[str]:
    """Return a line that names each of the two runs."""
    named = (("A", comparison.a), ("B", comparison.b))
    return [f"{side}: {subject(run)}" + (f" ({run.folder.name})" if run.folder else "") for side, run in named]


def differing_setup(comparison: Comparison) -> list[str]:
    differing = dict(comparison.setup)
    if "circuit" in differing:
        differing["circuit"] = (circuit_name(comparison.a), circuit_name(comparison.b))
    return [f"{key}: {a} in A, and {b} in B" for key, (a, b) in differing.items()] or ["nothing"]


def overlap(comparison: Comparison) -> list[str]:
    if (found := comparison.overlap) is None:
        return []
    lines = [
        f"The Jaccard index of their {found.level} is {found.jaccard:.3f}. Random circuits of these sizes have "
        f"{found.random_mean:.3f} ± {found.random_sd:.3f}, over {found.pairs} pairs."
    ]
    for side, names in (("A", found.only_a), ("B", found.only_b)):
        if names:
            members = listed(names) if len(names) <= MOST_NAMED else counted(len(names), "member")
            lines.append(f"Only {side} has {members}.")
    return lines


def gate_differences(comparison: Comparison) -> list[Difference]:
    """Return the differences of the gates and their companions."""
    judged = {metric.id for result in (comparison.a, comparison.b) for metric in result.metrics if metric.passes_at}
    return [each for each in comparison.differences if each.id in judged]


def interval_headings(differences: Sequence[Difference]) -> list[str]:
    """Return a heading for each kind of interval. Scans and small prompt sets have none across templates."""
    return ["over prompts", "across templates"] if any(each.ci_templates for each in differences) else ["interval"]


def legend(differences: Sequence[Difference]) -> str:
    rule = "Intervals are 95%. A difference is clear if its interval doesn't hold 0."
    if any(each.ci_templates for each in differences):
        rule = "Intervals are 95%, over prompts and across templates. A difference is clear if neither holds 0."
    chance = "Each metric is judged alone, so of many that don't really differ, about one in twenty will look clear."
    return f"{rule} {chance}"


def clarity(difference: Difference) -> str:
    return {False: "clear", True: "holds 0", None: ""}[difference.holds_zero]


def why_no_difference(differences: Sequence[Difference]) -> list[str]:
    """Return a line for each metric whose two values can't be subtracted."""
    return [f"{each.id}: {each.note}" for each in differences if each.difference is None]
