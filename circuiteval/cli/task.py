"""What Hydra runs for each job, perhaps in another process or on another machine."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from circuiteval.cli.compose import given_overrides, job_from, launch_folder
from circuiteval.core import InputError
from circuiteval.files.writing import Unwritable, writing_in
from circuiteval.protocols.own.finding import look_for_targets_in
from circuiteval.reporting.console import say, say_error
from circuiteval.reporting.publish import publish, tracked
from circuiteval.reporting.terminal.progress_bar import progress_display
from circuiteval.reporting.terminal.run import print_job_line, print_result
from circuiteval.results import Result
from circuiteval.results.folders import locked, move_earlier_run
from circuiteval.results.setup import JobSetup, Setup
from circuiteval.results.store import load_result, save_result
from circuiteval.runner.job import Job
from circuiteval.runner.run import Run

OUTPUTS = "outputs"
# SLURM ends a job with the first, and submitit asks for one of the others shortly before.
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """A stop by a signal. It isn't an `Exception`, so it is never taken for the failure of a protocol."""


def single_task(config: DictConfig, config_dir: Path | None) -> Result:
    """Run a lone job and print its result. The caller holds the folder's lock, taken before Hydra wrote there."""
    hydra = HydraConfig.get()
    look_for_targets_in(config_dir)
    folder = Path(hydra.runtime.output_dir)
    launched_in = launch_folder(hydra)
    with _stopped_by_signals(), tracked(folder, launched_in) as track:
        run = _execute(job_from(config, hydra, config_dir), folder, [launched_in / OUTPUTS, folder], track)
        result = run.result
        if result.protocols:
            print_result(result, run.job.config.verbose)
        page = _publish(result)
    if result.error:
        say_error(result.error + (f" The traceback is in {run.traceback_file}." if run.traceback_file else ""))
    if result.protocols and result.folder:
        say(f"Report: {page}" if page else f"Output: {folder}")
    return result


def sweep_task(config: DictConfig, config_dir: Path | None, sweep: str) -> None:
    """Run one job of a sweep, and store its result even where its config is refused."""
    hydra = HydraConfig.get()
    look_for_targets_in(config_dir)
    folder = Path(hydra.runtime.output_dir)
    launched_in = launch_folder(hydra)
    with _stopped_by_signals(), locked(folder), tracked(folder, launched_in) as track:
        try:
            job = job_from(config, hydra, config_dir, sweep)
        except InputError as error:
            # Only a mix of swept values gets here: each was checked alone.
            result = Result("invalid", str(error), setup=Setup(JobSetup.refused(given_overrides(hydra), sweep)))
            with writing_in(folder):
                move_earlier_run(folder)
                save_result(result, folder)
        else:
            result = _execute(job, folder, [launched_in / OUTPUTS, launched_in / hydra.sweep.dir], track).result
        print_job_line(result)
        _publish(result)
    if result.folder is None:
        # The summary is made from the stored results, and would pass over this job.
        raise Unwritable(result.error)


def _execute(job: Job, folder: Path, earlier: list[Path], track: Callable[[Result], None]) -> Run:
    if _is_requeued(folder, job.sweep):
        job.config = job.config.model_copy(update={"resume": True})
    with progress_display() as progress:
        run = Run(job, folder, progress, earlier, track)
        run.execute()
    return run


def _publish(result: Result) -> Path | None:
    has_page = result.protocols or result.status == "error"
    return publish(result, result.folder) if result.folder and has_page else None


def _is_requeued(folder: Path, sweep: str | None) -> bool:
    """Return whether the scheduler has started this job before."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
        return True
    with suppress(InputError):
        return sweep is not None and load_result(folder, tables=False).setup.job.sweep == sweep
    return False


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """Turn a scheduler's signals into `Stopped`, which ends a job as Ctrl-C does.

    A launcher's own handler still runs. What that raises comes out here, once the result is stored.
    """
    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) or (number, handler) == (signal.SIGTERM, signal.SIG_DFL):
                before[number] = signal.signal(number, partial(_stop, handler))
    try:
        yield
    except Stopped as stop:
        raise stop.__cause__ or stop from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(earlier_handler: object, number: int, frame: object) -> None:
    stopped = Stopped(f"Stopped by {signal.Signals(number).name}.")
    if not callable(earlier_handler):
        raise stopped
    try:
        earlier_handler(number, frame)
    except BaseException as error:
        raise stopped from error
