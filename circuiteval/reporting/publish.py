"""The views that are made once a result is safely stored. A failure here costs a warning, never the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from circuiteval.reporting.console import warn
from circuiteval.reporting.tracking.job import JobRun, wants_a_run
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


def publish(result: Result, folder: Path) -> Path | None:
    """Writes the run's page, and returns where it is."""
    with _only_a_warning("report.html wasn't written"):
        from circuiteval.reporting.html.page import write_run_page

        return write_run_page(result, folder)
    return None


@contextmanager
def tracked(folder: Path | None, launched_in: Path | None = None) -> Iterator[Callable[[Result], None]]:
    """W&B's side of one job. What it yields is called with the result each time that it has been stored.

    W&B's own settings are those of the directory `launched_in`, which is by default the working directory.
    """
    run: JobRun | None = None
    tried = False

    def track(result: Result) -> None:
        nonlocal run, tried
        with _only_a_warning("This wasn't logged to W&B"):
            if folder and not tried and wants_a_run(result):
                tried = True
                run = JobRun(result, folder, launched_in or Path.cwd())
            if run:
                run.log(result)

    interrupted = True
    try:
        yield track
        interrupted = False
    finally:
        if run:
            with _only_a_warning("The W&B run wasn't closed"):
                run.close(interrupted)


def publish_sweep(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> Path | None:
    """`skipped` has a message for each job whose result couldn't be read."""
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
