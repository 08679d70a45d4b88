"""The views that are made once a result is safely stored. A failure here costs a warning, never the result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from circuiteval.reporting.console import warn
from circuiteval.reporting.tracking.job import log_job
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


def publish(result: Result, folder: Path) -> None:
    with _only_a_warning("report.html wasn't written"):
        from circuiteval.reporting.page import write_run_page

        write_run_page(result, folder)


@contextmanager
def tracked(folder: Path | None) -> Iterator[Callable[[Result], None]]:
    """W&B's side of one job. What it yields is called with the result each time that it has been stored."""
    seen: list[Result] = []
    yield seen.append
    if folder and seen and (seen[-1].protocols or seen[-1].status == "error"):
        with _only_a_warning("Nothing was logged to W&B"):
            log_job(seen[-1], folder)


def publish_sweep(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> None:
    """`skipped` has a message for each job whose result couldn't be read."""
    with _only_a_warning("The sweep's report.html wasn't written"):
        from circuiteval.reporting.page import write_sweep_page

        write_sweep_page(sweep, folder, skipped)


@contextmanager
def _only_a_warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"{what} ({type(error).__name__}: {error}). The result is stored.")
