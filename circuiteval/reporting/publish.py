"""The views that are made once a result is safely stored. A failure here costs a warning, never the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from circuiteval.reporting.console import warn
from circuiteval.reporting.tracking.job import JobRun
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


def publish(result: Result, folder: Path) -> Path | None:
    """Write the run's page, and return where it is."""
    with _only_a_warning("report.html wasn't written"):
        from circuiteval.reporting.html.page import write_run_page

        return write_run_page(result, folder)
    return None


@contextmanager
def tracked(folder: Path | None, launched_in: Path | None = None) -> Iterator[Callable[[Result], None]]:
    """Yield the function that logs a job's result to W&B each time that it has been stored, then end the run.

    W&B's own settings are those of the directory `launched_in`, which is by default the working directory.
    """
    if folder is None:
        yield lambda result: None
        return
    run = JobRun(folder, launched_in or Path.cwd())

    def track(result: Result) -> None:
        with _only_a_warning("This wasn't logged to W&B"):
            run.log(result)

    interrupted = True
    try:
        yield track
        interrupted = False
    finally:
        with _only_a_warning("The W&B run wasn't closed"):
            run.close(interrupted)


def publish_sweep(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> Path | None:
    """Write the sweep's page, and return where it is. `skipped` has a message for each unreadable result."""
    with _only_a_warning("The sweep's report.html wasn't written"):
        from circuiteval.reporting.html.page import write_sweep_page

        return write_sweep_page(sweep, folder, skipped)
    return None


@contextmanager
def _only_a_warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{what} ({type(error).__name__}: {error}). The result is stored.")
