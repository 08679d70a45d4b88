"""`compare`: two stored results' differences, as an object and as files."""

import os

from circuiteval.core import InputError, counted
from circuiteval.core.errors import as_path, is_path, wrong_type
from circuiteval.protocols.framework.registry import metric_ranges
from circuiteval.reporting.console import console, new_table, plain, say, say_legend, say_list
from circuiteval.reporting.prose import comparison_view, formatting
from circuiteval.reporting.writing import write_view
from circuiteval.results import Result
from circuiteval.results.comparison import Comparison, comparison_of
from circuiteval.results.store import RESULT_FILE, load_result, result_files
from circuiteval.results.sweep import DIFFERENCES_FILE, Sweep
from circuiteval.results.tables import as_csv

ResultOrFolder = Result | str | os.PathLike[str]
MOST_METRICS = 45  # with more, only the gates are printed, so that they don't scroll away
MOST_FLAGS = 12


def compare(a: ResultOrFolder, b: ResultOrFolder, output: str | os.PathLike[str] | None = None) -> Comparison:
    """Return B − A for each metric that two results share, with paired intervals. It loads no model.

    Args:
        a: A result, or the folder of a run.
        b: Another.
        output: A folder for `compare.csv` and `compare.html`. Without one, nothing is written.

    Raises:
        InputError: If a result can't be read, or the two have no metric in common.
    """
    folder = None if output is None else as_path("output", output)
    comparison = comparison_of(_load("a", a), _load("b", b), metric_ranges())
    if folder is not None:
        from circuiteval.reporting.html.page import write_comparison_page

        try:
            table = write_view(folder, DIFFERENCES_FILE, as_csv(comparison.to_frame()))
            write_comparison_page(comparison, table, folder)
        except OSError as error:
            raise InputError(f"Can't write in {folder}: {error.strerror}. Give another output folder.") from None
    return comparison


def _load(argument: str, source: ResultOrFolder) -> Result:
    if isinstance(source, Result):
        return source
    if not is_path(source):
        one_job = ", such as sweep[0]," if isinstance(source, Sweep) else ""
        raise wrong_type(argument, f"a Result{one_job} or the folder of a run", source)
    path = as_path(argument, source)
    if path.is_dir() and not (path / RESULT_FILE).is_file() and (below := result_files(path)):
        raise InputError(f"{path} holds {counted(len(below), 'run')} below it. Give one, such as {below[0].parent}.")
    return load_result(path)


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
