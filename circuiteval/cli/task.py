"""What Hydra runs for each job, perhaps in another process or on another machine."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from circuiteval.cli.compose import given_overrides, job_from
from circuiteval.core import InputError
from circuiteval.protocols.framework.registry import emitted_files
from circuiteval.protocols.own.finding import look_for_targets_in
from circuiteval.reporting.console import say, say_error
from circuiteval.reporting.progress_bar import progress_display
from circuiteval.reporting.publish import publish, tracked
from circuiteval.reporting.terminal import print_job_line, print_result
from circuiteval.results import Result
from circuiteval.results.store import save_result, set_aside
from circuiteval.runner.run import TRACEBACK_FILE, Run

OUTPUTS = Path("outputs")


def task(config: DictConfig, config_dir: Path | None, sweep: str | None) -> None:
    hydra = HydraConfig.get()
    look_for_targets_in(config_dir)
    folder = Path(hydra.runtime.output_dir)
    try:
        job = job_from(config, hydra, config_dir, sweep)
    except InputError as error:
        # Only a mix of swept values gets here: each was checked alone.
        result = Result("invalid", str(error), provenance={"sweep": sweep, "overrides": given_overrides(hydra)})
        set_aside(folder, emitted_files())
        save_result(result, folder)
    else:
        earlier = [OUTPUTS, Path(hydra.sweep.dir) if sweep else folder]
        with tracked(folder) as track, progress_display() as progress:
            result = Run(job, folder, progress, earlier, track).execute()

    if sweep:
        print_job_line(result)
    elif result.protocols:
        print_result(result)
    if result.protocols or result.status == "error":
        publish(result, folder)
    if result.error and not sweep:
        trace = f" The traceback is in {folder / TRACEBACK_FILE}." if result.status == "error" else ""
        say_error(result.error + trace)
    if result.protocols and not sweep:
        say(f"Output: {folder}")
