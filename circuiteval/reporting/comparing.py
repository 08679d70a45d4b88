"""`compare`: two stored results' differences, as an object and as files."""

import os

from circuiteval.core import InputError, counted
from circuiteval.core.errors import as_path, is_path, wrong_type
from circuiteval.protocols.framework.registry import metric_ranges
from circuiteval.reporting.writing import write_view
from circuiteval.results import Result
from circuiteval.results.comparison import Comparison, comparison_of
from circuiteval.results.store import RESULT_FILE, load_result, result_files
from circuiteval.results.sweep import DIFFERENCES_FILE, Sweep
from circuiteval.results.tables import as_csv

ResultOrFolder = Result | str | os.PathLike[str]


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
