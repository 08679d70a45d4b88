"""`compare`: two stored results' differences as an object, as files and at the terminal."""

import os

from circuiteval.core import InputError, counted, listed
from circuiteval.core.python_arguments import as_path, is_path, wrong_type
from circuiteval.reporting.console import console, paragraph, plain, say
from circuiteval.reporting.prose import formatting
from circuiteval.reporting.terminal.run import new_table, print_list
from circuiteval.reporting.writing import write_view
from circuiteval.results import Flag, Result
from circuiteval.results.comparison import Comparison, comparison_of
from circuiteval.results.differences import Difference
from circuiteval.results.naming import circuit_name
from circuiteval.results.store import RESULT_FILE, load_result, result_files
from circuiteval.results.sweep import Sweep
from circuiteval.results.tables import as_csv

TABLE_FILE, PAGE_FILE = "compare.csv", "compare.html"
GATES_ONLY_ABOVE = 45  # metrics; with more, the table would scroll its gates away
NAMED = 12  # members of one circuit alone, or flags of one run alone

Source = Result | str | os.PathLike[str]


def compare(a: Source, b: Source, output: str | os.PathLike[str] | None = None) -> Comparison:
    """B − A for each metric that two results share, with paired intervals. It loads no model.

    Args:
        a: A result, or the folder of a run.
        b: Another.
        output: A folder for `compare.csv` and `compare.html`. Without one, nothing is written.

    Raises:
        InputError: If a result can't be read, or the two have no metric in common.
    """
    folder = None if output is None else as_path("output", output)
    comparison = comparison_of(_result("a", a), _result("b", b))
    if folder is not None:
        from circuiteval.reporting.html.page import write_page

        try:
            table = write_view(folder, TABLE_FILE, as_csv(comparison.to_frame()))
            words = {"sides": sides(comparison), "setup": setup(comparison), "overlap": overlap(comparison)}
            words |= {"only_a": flags(comparison.flags_only_a), "only_b": flags(comparison.flags_only_b)}
            title = f"Two runs compared: {formatting.subject(comparison.a, comparison.b)}"
            shown = {"comparison": comparison, "gates": of_gates(comparison), "table": table, "title": title}
            write_page(folder, PAGE_FILE, "compare.html", **shown, **words)
        except OSError as error:
            raise InputError(f"Can't write in {folder}: {error.strerror}. Give another output folder.") from None
    return comparison


def print_comparison(comparison: Comparison) -> None:
    for line in sides(comparison):
        say(line, "bold")
    print_list("The set-ups differ in", setup(comparison))
    print_list("Circuits", overlap(comparison))
    every = comparison.differences
    shown = (len(every) > GATES_ONLY_ABOVE and of_gates(comparison)) or every
    headings = formatting.interval_headings(shown)
    table = new_table("metric", "A", "B", "B - A", *headings, "")
    for each in shown:
        figures = map(formatting.number, (each.a, each.b, each.difference))
        cells = [each.id, *figures, *formatting.intervals_of(each)[: len(headings)], formatting.clarity(each)]
        table.add_row(*map(plain, cells), style="bold" if each.holds_zero is False else "")
    say("")
    console().print(table)
    rest = f" The page has all {len(every)} metrics." if len(shown) < len(every) else ""
    paragraph(formatting.differences_key(shown) + rest, "dim")
    print_list("Flagged only in A", flags(comparison.flags_only_a, NAMED))
    print_list("Flagged only in B", flags(comparison.flags_only_b, NAMED))
    print_list("Notes", [*comparison.notes, *formatting.why_no_difference(shown)])


def sides(comparison: Comparison) -> list[str]:
    named = (("A", comparison.a), ("B", comparison.b))
    return [
        f"{side}: {formatting.subject(each)}" + (f" ({each.folder.name})" if each.folder else "")
        for side, each in named
    ]


def setup(comparison: Comparison) -> list[str]:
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
            lines.append(f"Only {side} has {listed(names) if len(names) <= NAMED else counted(len(names), 'member')}.")
    return lines


def flags(alone: list[Flag], most: int | None = None) -> list[str]:
    shown = [flag.headline for flag in alone[:most]]
    return shown + ([f"{len(alone) - len(shown)} more are on the page."] if len(shown) < len(alone) else [])


def of_gates(comparison: Comparison) -> list[Difference]:
    """Those of the gates and their companions."""
    judged = {metric.id for result in (comparison.a, comparison.b) for metric in result.metrics if metric.threshold}
    return [each for each in comparison.differences if each.id in judged]


def _result(argument: str, source: Source) -> Result:
    if isinstance(source, Result):
        return source
    if not is_path(source):
        one_job = ", such as sweep[0]," if isinstance(source, Sweep) else ""
        raise wrong_type(argument, f"a Result{one_job} or the folder of a run", source)
    path = as_path(argument, source)
    if path.is_dir() and not (path / RESULT_FILE).is_file() and (below := result_files(path)):
        raise InputError(f"{path} holds {counted(len(below), 'run')} below it. Give one, such as {below[0].parent}.")
    return load_result(path)
