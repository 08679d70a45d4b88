"""What `compare` prints."""

from circuiteval.reporting.console import console, new_table, plain, say, say_legend, say_list
from circuiteval.reporting.prose import comparison_view, formatting
from circuiteval.results.comparison import Comparison

MOST_METRICS = 45  # with more, only the gates are printed, so that they don't scroll away
MOST_FLAGS = 12


def print_comparison(comparison: Comparison) -> None:
    for line in comparison_view.sides(comparison):
        say(line, "bold")
    say_list("The set-ups differ in", comparison_view.differing_setup(comparison))
    say_list("Circuits", comparison_view.overlap(comparison))
    every = comparison.differences
    gates = comparison_view.gate_differences(comparison)
    shown = gates if gates and len(every) > MOST_METRICS else every
    headings = comparison_view.interval_headings(shown)
    table = new_table("metric", "A", "B", "B - A", *headings, "")
    for each in shown:
        figures = map(formatting.number, (each.a, each.b, each.difference))
        cells = [each.id, *figures, *formatting.intervals_of(each)[: len(headings)], comparison_view.clarity(each)]
        table.add_row(*map(plain, cells), style="bold" if each.holds_zero is False else "")
    say("")
    console().print(table)
    rest = f"The page has all {len(every)} metrics." if len(shown) < len(every) else ""
    say_legend(comparison_view.legend(shown), rest)
    for side, flags in (("A", comparison.flags_only_a), ("B", comparison.flags_only_b)):
        more = [f"{len(flags) - MOST_FLAGS} more are on the page."] if len(flags) > MOST_FLAGS else []
        say_list(f"Flagged only in {side}", [*(flag.headline for flag in flags[:MOST_FLAGS]), *more])
    say_list("Notes", [*comparison.notes, *comparison_view.why_no_difference(shown)])
