"""Logging a job as it ends."""

from pathlib import Path

from circuiteval.reporting.console import say, warn
from circuiteval.reporting.tracking.client import LOG_IN, WandbFailure, logged_in, mode_of
from circuiteval.reporting.tracking.offline import write_run
from circuiteval.reporting.tracking.sync import sync, sync_command
from circuiteval.results import Result

# Otherwise an outage would hold up every job of a sweep in turn.
_sweeps_kept_offline: set[str] = set()


def log_job(result: Result, folder: Path) -> None:
    mode = mode_of(result.config["wandb"]["mode"])
    if mode == "disabled":
        return
    run, sweep = write_run(result, folder), result.provenance.get("sweep")
    if mode == "offline" or sweep in _sweeps_kept_offline:
        return
    try:
        if not logged_in():
            raise WandbFailure(f"You aren't logged in to W&B. {LOG_IN}")
        for url in sync([run]):
            say(f"W&B: {url}")
    except WandbFailure as failure:
        if sweep:
            _sweeps_kept_offline.add(sweep)
            warn(f"{failure} This job and those after it are kept offline. Upload them with `report DIR --wandb`.")
        else:
            warn(f"{failure} The run is kept offline. Upload it with: {sync_command([run])}")
