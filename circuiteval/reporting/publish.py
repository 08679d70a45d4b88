"""The views that are made once a result is safely stored. A failure here costs a warning, never the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from circuiteval.reporting.console import say, warn
from circuiteval.reporting.terminal.sweep import print_sweep
from circuiteval.reporting.tracking.job import JobRun
from circuiteval.reporting.writing import write_sweep_tables
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


@contextmanager
def _only_a_warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{what} ({type(error).__name__}: {error}). The result is stored.")


@_only_a_warning("report.html wasn't written")
def publish(result: Result, folder: Path) -> Path | None:
    """Write the run's page, and return where it is, or None if that failed."""
    from circuiteval.reporting.html.page import write_run_page

    return write_run_page(result, folder)


@_only_a_warning("The sweep's report.html wasn't written")
def publish_sweep(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> Path | None:
    """Write the sweep's page, and return where it is. `skipped` has a message for each unreadable result."""
    from circuiteval.reporting.html.page import write_sweep_page

    return write_sweep_page(sweep, folder, skipped)


@contextmanager
def tracked(folder: Path | None, launched_in: Path | None = None) -> Iterator[Callable[[Result], None]]:
    """Yield the function that logs a job's result to W&B each time that it has been stored, then end the run.

    W&B's own settings are those of the directory `launched_in`, which is by default the working directory.
    """
    if folder is None:
        yield lambda result: None
        return
    run = JobRun(folder, launched_in or Path.cwd())
    interrupted = True
    try:
        yield _only_a_warning("This wasn't logged to W&B")(run.log)
        interrupted = False
    finally:
        with _only_a_warning("The W&B run wasn't closed"):
            run.close(interrupted)


def close_sweep(results: Sequence[Result], folder: Path, skipped: Sequence[str], verbose: bool) -> None:
    sweep = Sweep(results)
    write_sweep_tables(sweep, folder)
    say("")
    print_sweep(sweep, verbose)
    page = publish_sweep(sweep, folder, skipped)
    say(f"Report: {page.resolve()}" if page else f"Output: {folder.resolve()}")
