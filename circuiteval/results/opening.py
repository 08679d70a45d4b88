"""The public `load_result`, which opens a sweep's folder as well as a run's."""

import os
import warnings

import numpy as np

from circuiteval.core import InputError
from circuiteval.core.errors import as_path, wrong_type
from circuiteval.results import store
from circuiteval.results.record import Result
from circuiteval.results.sweep import Sweep


def load_result(path: str | os.PathLike[str], tables: bool = True) -> Result | Sweep:
    """Open what a run or a sweep stored. It loads no model, and imports no code that a result names.

    Args:
        path: A run's folder or its `result.json`, which gives a `Result`; or a folder with runs below it, which
            gives a `Sweep`. A sweep's damaged job is left out, with a warning.
        tables: False leaves out the tables, which is quicker, and the resamples with which `compare` pairs two runs.

    Raises:
        InputError: If there is no result, or none can be read.
    """
    folder = as_path("path", path)
    if not isinstance(tables, int | np.bool_):
        raise wrong_type("tables", "True or False", tables)
    is_run = not os.path.isdir(folder) or (folder / store.RESULT_FILE).is_file()
    if is_run or not store.result_files(folder):
        return store.load_result(folder, tables)
    results, skipped = store.load_results(folder, tables)
    if not results:
        raise InputError(f"No result in {folder} can be read. {skipped[0]}")
    for message in skipped:
        warnings.warn(f"A job is left out of the sweep. {message}", RuntimeWarning, stacklevel=2)
    return Sweep(results)
