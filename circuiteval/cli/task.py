"""What Hydra runs for each job, perhaps in another process or on another machine."""

from collections.abc import Callable
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from circuiteval.cli.compose import given_overrides, job_from, launch_folder
from circuiteval.cli.stopping import is_requeued, stopped_by_signals
from circuiteval.core import InputError
from circuiteval.files.atomic import Unwritable, writing_in
from circuiteval.protocols.own.finding import look_for_targets_in
from circuiteval.reporting.console import say, say_error
from circuiteval.reporting.publish import publish, tracked
from circuiteval.reporting.terminal.progress_bar import progress_display
from circuiteval.reporting.terminal.run import print_job_line, print_result
from circuiteval.results import Result
from circuiteval.results.folders import locked, move_earlier_run
from circuiteval.results.setup import JobSetup, Setup
from circuiteval.results.store import save_result
from circuiteval.runner.job import Job
from circuiteval.runner.run import Run

OUTPUTS = "outputs"


def single_task(config: DictConfig, config_dir: Path | None) -> Result:
    """Run a lone job and print its result. The caller holds the folder's lock, taken before Hydra wrote there."""
    hydra = HydraConfig.get()
    look_for_targets_in(config_dir)
    folder = Path(hydra.runtime.output_dir)
    launched_in = launch_folder(hydra)
    with stopped_by_signals(), tracked(folder, launched_in) as track:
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
    with stopped_by_signals(), locked(folder), tracked(folder, launched_in) as track:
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
    if is_requeued(folder, job.sweep):
        job.config = job.config.model_copy(update={"resume": True})
    with progress_display() as progress:
        run = Run(job, folder, progress, earlier, track)
        run.execute()
    return run


def _publish(result: Result) -> Path | None:
    has_page = result.protocols or result.status == "error"
    return publish(result, result.folder) if result.folder and has_page else None
