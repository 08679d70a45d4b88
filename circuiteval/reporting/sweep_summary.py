"""How a sweep ends: its summary at the terminal, and as files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.text import Text

from circuiteval.core import counted
from circuiteval.reporting.console import STYLES, console, paragraph, plain, say, say_lines
from circuiteval.reporting.prose import formatting, sweep_view
from circuiteval.reporting.prose.sweep_view import Row
from circuiteval.reporting.publish import publish_sweep
from circuiteval.reporting.terminal.glance import sweep_glance, sweep_scope
from circuiteval.reporting.terminal.run import new_table, print_list
from circuiteval.reporting.writing import write_view
from circuiteval.results import Metric, Result, scope_of
from circuiteval.results.differences import Difference
from circuiteval.results.sweep import DIFFERENCES_FILE, SUMMARY_FILE, Sweep
from circuiteval.results.tables import as_csv

LETTERS = {"pass": "P", "fail": "F", "undefined": "U", "info": ""}
FEW_ROWS = 6  # with more gates, only verbose prints their table
NAME_WIDTH, CELL_WIDTH = 30, 12  # about; more settings than fit go on in another table


def close_sweep(results: Sequence[Result], folder: Path, skipped: Sequence[str], verbose: bool) -> None:
    sweep = Sweep(results)
    write_sweep_tables(sweep, folder)
    say("")
    print_sweep(sweep, verbose)
    page = publish_sweep(sweep, folder, skipped)
    say(f"Report: {page.resolve()}" if page else f"Output: {folder.resolve()}")


def write_sweep_tables(sweep: Sweep, folder: Path) -> None:
    write_view(folder, SUMMARY_FILE, as_csv(sweep.to_frame()))
    if len(differences := sweep.differences_frame()):
        write_view(folder, DIFFERENCES_FILE, as_csv(differences))


def print_sweep(sweep: Sweep, verbose: bool) -> None:
    rows, claims = sweep_view.rows(sweep), sweep_view.claims(sweep, every=verbose)
    above = [] if verbose else sweep_scope(sweep)
    opening = replace(sweep_glance(sweep), above=above, claims=claims, rows=[], notes=[], rest="")
    say_lines(opening.lines(console().width))
    if not sweep.gates:
        print_list("Scores", _scores(sweep))
    elif verbose or len(rows) <= FEW_ROWS:
        _print_gates(sweep, rows)
    print_list("Protocols", sweep_view.survivals(sweep))
    caveats = sweep_view.remarks(sweep, formatting.caveats)
    if verbose:
        for heading, differences in sweep_view.differences(sweep, rows):
            print_list(f"Differences: {heading}", _differences(differences))
        print_list("About the differences", sweep_view.notes_on_differences(sweep))
        print_list("Circuit", map(str, sweep_view.remarks(sweep, scope_of)))
        print_list("Gates that don't agree", [f"{g.name} {g.outcome}" for g in sweep.gates if not g.everywhere])
        print_list("Patterns that hold", _patterns(sweep))
        print_list("Caveats", map(str, caveats))
    elif caveats:
        say(f"\nThe report has {counted(len(caveats), 'caveat')}.", "yellow")
    print_list("Jobs that didn't finish", sweep_view.unfinished(sweep))


def _print_gates(sweep: Sweep, rows: Sequence[Row]) -> None:
    """A column is headed by its setting, so that only jobs have numbers."""
    settings, at_once = sweep.settings, max(1, (console().width - NAME_WIDTH) // CELL_WIDTH)
    say(f"\nGates by {', '.join(sweep.axes)}" if sweep.axes else "\nGates", "bold")
    for start in range(0, len(settings), at_once):
        some = slice(start, start + at_once)
        table = new_table("gate", *("\n".join(setting) or "all jobs" for setting in settings[some]))
        table.columns[0].no_wrap = True
        for row in rows:
            table.add_row(plain(row.name), *(Text("\n").join(map(_cell, cell)) or "-" for cell in row.cells[some]))
        console().print(table)
    marks = formatting.legend([metric for row in rows for metric in row.metrics])
    key = ["P pass, F fail, U undefined, - no result.", marks, "The report has the intervals."]
    paragraph(" ".join(filter(None, key)), "dim")


def _cell(metric: Metric) -> Text:
    value = "" if metric.verdict == "undefined" else formatting.value_of(metric)
    return plain(f"{LETTERS[metric.verdict]} {value}{formatting.marks_of(metric)}".strip(), STYLES[metric.verdict])


def _differences(differences: Sequence[Difference]) -> list[str]:
    """A line for each clear one, and one for the rest."""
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
    return lines + formatting.why_no_difference(differences)


def _scores(sweep: Sweep) -> list[str]:
    """With no gate to judge, each protocol's first metric stands for it."""
    lines = []
    for result in sweep.results:
        heads = [metric for name in result.verdicts for metric in formatting.headlines(result, name)]
        scores = [f"{m.id} {formatting.value_of(m)} {formatting.interval_of(m)}".rstrip() for m in heads]
        lines.append(f"{sweep.label(sweep.setting(result))}: {', '.join(scores) or 'none'}")
    return lines


def _patterns(sweep: Sweep) -> list[str]:
    holding = [(setting, [p.name for p in found if p.outcome == "holds"]) for setting, found in sweep.patterns]
    return [f"{sweep.label(setting)}: {', '.join(names)}" for setting, names in holding if names]
