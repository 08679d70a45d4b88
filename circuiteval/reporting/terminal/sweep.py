"""What a sweep prints at its end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from circuiteval.core import counted
from circuiteval.reporting.console import STYLES, console, new_table, plain, say, say_legend, say_list
from circuiteval.reporting.prose import comparison_view, formatting, run_view, sweep_view, verdict_table
from circuiteval.reporting.terminal.screen import MOST_LINES, Screen, value_cell
from circuiteval.results import Metric
from circuiteval.results.differences import Difference
from circuiteval.results.sweep import Sweep

LETTERS = {"pass": "P", "fail": "F", "undefined": "U", "info": ""}
MOST_ROWS = 6  # with more gates, only verbose prints their table
NAME_WIDTH = 30  # about; settings that don't fit beside the names go in another table
CELL_WIDTH = 12
# Limits of the screen that `print(sweep)` gives.
MOST_SETTINGS = 5
MOST_SWEEP_ROWS = 16
LONGEST_SETTING = 12  # characters of a column's heading


def sweep_screen(sweep: Sweep) -> Screen:
    every = sweep_view.rows(sweep)
    settings = sweep.settings[:MOST_SETTINGS]
    kept = verdict_table.most_important([row.metrics[0] for row in every], MOST_SWEEP_ROWS)
    shown = [row for row in every if row.metrics[0] in kept]
    legend = [
        f"These are the first {len(settings)} of {len(sweep.settings)} settings." if settings != sweep.settings else "",
        f"{counted(len(every) - len(shown), 'more row')} didn't fit." if len(shown) < len(every) else "",
        formatting.legend([metric for row in shown for metric in row.metrics]),
    ]
    named = f" or sweep[{settings[0][0]!r}]" if len(sweep.axes) == 1 and len(sweep) == len(sweep.settings) else ""
    return Screen(
        title=f"{sweep_view.title(sweep)} ({counted(len(sweep), 'job')})",
        introduction=[*_scope(sweep), " ".join(sweep_view.unfinished(sweep))],
        claims=sweep_view.claims(sweep),
        outdated=sweep_view.outdated(sweep),
        claims_legend=[sweep_view.claims_key(sweep)],
        headings=["metric", *(sweep_view.tail(", ".join(each), LONGEST_SETTING) or "all jobs" for each in settings)],
        rows=[[plain(row.name), *map(_screen_cell, row.cells[:MOST_SETTINGS])] for row in shown],
        legend=" ".join(filter(None, legend)),
        notes=sweep_view.remarks(sweep, run_view.caveats),
        most_lines=MOST_LINES,
        footer=f".to_frame() has every metric with its intervals and random sets. A job's result is sweep[0]{named}.",
    )


def _scope(sweep: Sweep) -> list[str]:
    """Say how large the circuit is and what was never ablated, unless the jobs have more than two circuits."""
    sizes = sweep_view.remarks(sweep, lambda result: run_view.scope_of(result)[:1])
    return sizes if len(sizes) <= 2 else []


def print_sweep(sweep: Sweep, verbose: bool) -> None:
    rows = sweep_view.rows(sweep)
    claims = sweep_view.claims(sweep, every=verbose)
    scope = [] if verbose else _scope(sweep)
    replace(sweep_screen(sweep), introduction=scope, claims=claims, rows=[], notes=[], footer="").print()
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
        say_list("Circuit", sweep_view.remarks(sweep, run_view.scope_of))
        say_list("Gates that don't agree", [f"{g.name} {g.outcome}" for g in sweep.gates if not g.everywhere])
        holding = [(setting, [p.name for p in found if p.outcome == "holds"]) for setting, found in sweep.patterns]
        say_list("Patterns that hold", [f"{sweep.label(at)}: {', '.join(names)}" for at, names in holding if names])
        say_list("Caveats", caveats)
    elif caveats:
        say(f"\nThe report has {counted(len(caveats), 'caveat')}.", "yellow")
    say_list("Jobs that didn't finish", sweep_view.unfinished(sweep))


def _print_gates(sweep: Sweep, rows: Sequence[sweep_view.Row]) -> None:
    """Print a row for each gate and a column for each setting."""
    per_table = max(1, (console().width - NAME_WIDTH) // CELL_WIDTH)
    say(f"\nGates by {', '.join(sweep.axes)}" if sweep.axes else "\nGates", "bold")
    for start in range(0, len(sweep.settings), per_table):
        some = slice(start, start + per_table)
        table = new_table("gate", *("\n".join(setting) or "all jobs" for setting in sweep.settings[some]))
        table.columns[0].no_wrap = True
        for row in rows:
            table.add_row(plain(row.name), *(Text("\n").join(map(_gate_cell, cell)) or "-" for cell in row.cells[some]))
        console().print(table)
    marks = formatting.legend([metric for row in rows for metric in row.metrics])
    say_legend("P pass, F fail, U undefined, - no result.", marks, "The report has the intervals.")


def _screen_cell(metrics: Sequence[Metric]) -> Text:
    if len(metrics) != 1:
        return plain("jobs differ" if metrics else "-")
    (metric,) = metrics
    verdict = f" {formatting.verdict_of(metric)}" if metric.passes_at else ""
    return value_cell(metric, formatting.value_of(metric) + verdict)


def _gate_cell(metric: Metric) -> Text:
    value = "" if metric.verdict == "undefined" else formatting.value_of(metric)
    return plain(f"{LETTERS[metric.verdict]} {value}{formatting.marks_of(metric)}".strip(), STYLES[metric.verdict])


def _differences(differences: Sequence[Difference]) -> Iterator[str]:
    """Yield a line for each clear difference, and shared lines for the others."""
    for each in differences:
        if each.holds_zero is False:
            intervals = ", across templates ".join(filter(None, formatting.intervals_of(each)))
            yield f"{each.id} {formatting.number(each.difference)} {intervals}"
    defined = [each for each in differences if each.difference is not None]
    for holds_zero, words in ((True, "An interval holds 0"), (None, "There is no interval")):
        if rest := [f"{e.id} {formatting.number(e.difference)}" for e in defined if e.holds_zero is holds_zero]:
            yield f"{words}: {', '.join(rest)}"
    yield from comparison_view.why_no_difference(differences)


def _scores(sweep: Sweep) -> Iterator[str]:
    """Yield a line of each job's readings and headline metrics, for a sweep that has no gates."""
    for result in sweep.results:
        metrics = [metric for name in result.verdicts for metric in verdict_table.headlines(result, name)]
        scores = [f"{m.id} {formatting.value_of(m)} {formatting.interval(m.ci)}".rstrip() for m in metrics]
        readings = [info.reading for info in result.protocols.values() if info.reading]
        yield f"{sweep.label(sweep.setting(result))}: {', '.join([*readings, *scores]) or 'none'}"
