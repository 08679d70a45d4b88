"""`report --wandb`: uploads stored results, and builds a W&B Report of them."""

import re
from collections.abc import Sequence
from pathlib import Path

from circuiteval.core import InputError, counted
from circuiteval.reporting import sweep_view
from circuiteval.reporting.console import say
from circuiteval.reporting.tracking.client import LOG_IN, WandbFailure, library, logged_in
from circuiteval.reporting.tracking.offline import OfflineRun, uploadable_run
from circuiteval.reporting.tracking.sync import sync, sync_command
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep

LONGEST_TITLE = 128


def report_to_wandb(sweep: Sweep, skipped: Sequence[str], page: Path, share: bool) -> None:
    """`page` is the HTML report, which stands in wherever W&B can't be used."""
    if not logged_in():
        raise InputError(f"You aren't logged in to W&B. {LOG_IN} {page} has the same evidence, and needs no account.")
    jobs = [result for result in sweep.results if result.config]
    entity, project = _home(jobs)
    runs = [uploadable_run(job, job.folder) for job in jobs if job.folder]
    if waiting := [run for run in runs if not run.marker.exists()]:
        say(f"Uploading {counted(len(waiting), 'offline run')} to W&B.")
        try:
            sync(waiting)
        except WandbFailure as failure:
            left = [run for run in waiting if not run.marker.exists()]
            raise WandbFailure(f"{failure} Nothing is lost. Upload with: {sync_command(left)}") from None
    try:
        _save(sweep, len(skipped), runs, entity, project, share)
    except Exception as error:  # W&B's libraries raise many kinds, and a bare Exception too
        said = str(error).partition("\n")[0].rstrip(".")
        raise WandbFailure(f"W&B failed: {said}. The runs are uploaded. Try again, or use {page}.") from error


def _home(jobs: Sequence[Result]) -> tuple[str | None, str]:
    homes = {(job.config["wandb"]["entity"], job.config["wandb"]["project"]) for job in jobs}
    if len(homes) != 1:
        raise InputError(f"These results belong to {len(homes)} W&B projects. Give a folder whose jobs share one.")
    return homes.pop()


def _save(
    sweep: Sweep, damaged: int, runs: Sequence[OfflineRun], entity: str | None, project: str, share: bool
) -> None:
    with library(WANDB_MODE="online") as wandb:
        import wandb_workspaces.reports.v2 as reports

        from circuiteval.reporting.tracking.report_blocks import blocks_of

        api = wandb.Api()
        entity = entity or api.settings["entity"] or api.default_entity
        jobs = reports.Runset(entity=entity, project=project, name="Jobs", filters=f"ID in {[r.id for r in runs]}")
        # The title goes into the URL unescaped.
        title = re.sub(r"[^A-Za-z0-9_.]+", " ", sweep_view.title(sweep)).strip()[:LONGEST_TITLE]
        blocks = blocks_of(sweep, damaged, jobs)
        report = reports.Report(entity=entity, project=project, title=title, blocks=blocks).save()
        say(f"W&B Report: {report.url}")
        if share:
            say(f"The share link lets anyone who has it view the whole project {entity}/{project}, not only this.")
            say(f"Share link: {report.enable_share_link()}")
