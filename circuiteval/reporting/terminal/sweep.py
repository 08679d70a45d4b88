"""What a sweep prints at its end."""

from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text

from circuiteval.core import counted
from circuiteval.reporting.console import STYLES, console, new_table, paragraph, plain, say, say_lines, say_list
from circuiteval.reporting.prose import comparison_view, formatting, run_view, sweep_view, verdict_table
from circuiteval.reporting.terminal.overview import sweep_scope, sweep_screen
from circuiteval.results import Metric
from circuiteval.results.differences import Difference
from circuiteval.results.sweep import Sweep

LETTERS = {"pass": "P", "fail": "F", "undefined": "U", "info": ""}
MOST_ROWS = 6  # with more gates, only verbose prints their table
NAME_WIDTH = 30  # about; settings that don't fit beside the names go in another table
CELL_WIDTH = 12


def print_sweep(sweep: Sweep, verbose: bool) -> None:
    rows = sweep_view.rows(sweep)
    claims = sweep_view.claims(sweep, every=verbose)
    scope = [] if verbose else sweep_scope(sweep)
    opening = replace(sweep_screen(sweep), introduction=scope, claims=claims, rows=[], notes=[], footer="")
    say_lines(opening.lines(console().width))
    if not sweep.gates:
        say_list("Scores", _scores(sweep))
    elif verbose or len(rows) <= MOST_ROWS:
        _print_gates(sweep, rows)
    say_list("Protocols", sweep_view.survivals(sweep))
    caveats = sweep_view.remarks(sweep, run_view.caveats)
    if verbose:
        for heading, differences in sweep_view.differences(sweep, rows):
            say_list(f"Differences: {heading}", _differences(differences))
        say_list("About the differences", sweep_view.notes_on_differences(sweep))
        say_list("Circuit", map(str, sweep_view.remarks(sweep, run_view.scope_of)))
        say_list("Gates that don't agree", [f"{g.name} {g.outcome}" for g in sweep.gates if not g.everywhere])
        say_list("Patterns that hold", _patterns(sweep))
        say_list("Caveats", map(str, caveats))
    elif caveats:
        say(f"\nThe report has {counted(len(caveats), 'caveat')}.", "yellow")
    say_list("Jobs that didn't finish", sweep_view.unfinished(sweep))


def _print_gates(sweep: Sweep, rows: Sequence[sweep_view.Row]) -> None:
    """Print a row for each gate and a column for each setting."""
    settings = sweep.settings
    per_table = max(1, (console().width - NAME_WIDTH) // CELL_WIDTH)
    say(f"\nGates by {', '.join(sweep.axes)}" if sweep.axes else "\nGates", "bold")
    for start in range(0, len(settings), per_table):
        some = slice(start, start + per_table)
        table = new_table("gate", *("\n".join(setting) or "all jobs" for setting in settings[some]))
        table.columns[0].no_wrap = True
        for row in rows:
            table.add_row(plain(row.name), *(Text("\n").join(map(_cell, cell)) or "-" for cell in row.cells[some]))
        console().print(table)
    marks = formatting.legend([metric for row in rows for metric in row.metrics])
    legend = ["P pass, F fail, U undefined, - no result.", marks, "The report has the intervals."]
    paragraph(" ".join(filter(None, legend)), "dim")


def _cell(metric: Metric) -> Text:
    value = "" if metric.verdict == "undefined" else formatting.value_of(metric)
    return plain(f"{LETTERS[metric.verdict]} {value}{formatting.marks_of(metric)}".strip(), STYLES[metric.verdict])


def _differences(differences: Sequence[Difference]) -> list[str]:
    """Return a line for each clear difference, and shared lines for the others."""
    lines = [
        f"{each.id} {formatting.number(each.difference)} "
        + ", across templates ".join(filter(None, formatting.intervals_of(each)))
        for each in differences
        if each.holds_zero is False
    ]
    defined = [each for each in differences if each.difference is not None]
    for holds_zero, words in ((True, "An interval holds 0"), (None, "There is no interval")):
        if rest := [f"{e.id} {formatting.number(e.difference)}" for e in defined if e.holds_zero is holds_zero]:
            lines.append(f"{words}: {', '.join(rest)}")
    return lines + comparison_view.why_no_difference(differences)


def _scores(sweep: Sweep) -> list[str]:
    """Return a line of each job's headline metrics, for a sweep that has no gates."""
    lines = []
    for result in sweep.results:
        metrics = [metric for name in result.verdicts for metric in verdict_table.headlines(result, name)]
        scores = [f"{m.id} {formatting.value_of(m)} {formatting.interval(m.ci)}".rstrip() for m in metrics]
        lines.append(f"{sweep.label(sweep.setting(result))}: {', '.join(scores) or 'none'}")
    return lines


def _patterns(sweep: Sweep) -> list[str]:
    holding = [(setting, [p.name for p in found if p.outcome == "holds"]) for setting, found in sweep.patterns]
    return [f"{sweep.label(setting)}: {', '.join(names)}" for setting, names in holding if names]
