"""`report --wandb`: uploads stored results, each into the run that it began, and saves a W&B Report of them."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, counted, quoted
from circuiteval.reporting.console import say
from circuiteval.reporting.tracking.receipt import Receipt, read_receipt, receipt_path
from circuiteval.reporting.tracking.run import WandbRun, decided_settings
from circuiteval.reporting.tracking.session import LOG_IN, WandbFailure, chosen_mode, has_login, library, session
from circuiteval.results import Result
from circuiteval.results.store import RESULT_FILE
from circuiteval.results.sweep import Sweep

NAMES = ("run_name", "run_job_type")  # W&B's settings that are made of a job's choices


def report_to_wandb(sweep: Sweep, skipped: Sequence[str], page: Path, *, text: bool, share: bool, anyway: bool) -> None:
    """Upload the runs that W&B lacks, and save a Report of them.

    `page` is the HTML report, which stands in wherever W&B can't be used. The keywords are the command's flags.
    """
    jobs = [(result, _stored_receipt(result, result.folder)) for result in sweep if result.config and result.folder]
    if not jobs:
        raise InputError(f"No job here got as far as a run, so there is nothing for W&B. {page} says why.")
    receipts = [receipt for _, receipt in jobs]
    for directory in sorted({os.getcwd(), *(each.launched_in for each in receipts if each.launched_in)}):
        _check_online(Path(directory), page)
    with session(Path.cwd(), "online") as settings:
        if not has_login(settings):
            raise InputError(f"{LOG_IN} {page} has the same evidence, and needs no account.")
        _shared_project(jobs)
        if waiting := [(job, each) for job, each in jobs if not each.is_uploaded or (text and each.text != "all")]:
            say(f"Uploading {counted(len(waiting), 'run')} to W&B.")
        try:
            for result, receipt in waiting:
                _upload(settings, result, receipt, text)
        except WandbFailure as failure:
            raise WandbFailure(f"{failure} Nothing is lost. The same command sends the rest.") from None
        except OSError as error:
            raise InputError(f"Can't write {error.filename}: {error.strerror}.") from None
        entity, project = _shared_project(jobs)
        try:
            with library() as wandb:
                from circuiteval.reporting.tracking.report_blocks import report_of

                api = wandb.Api()
                entity = entity or api.settings["entity"] or api.default_entity
                if share and not anyway:
                    _check_shareable(api, f"{entity}/{project}", receipts, text)
                run_ids = [receipt.identity["run_id"] for receipt in receipts]
                report = report_of(sweep, len(skipped), entity, project, run_ids, text).save()
                say(f"W&B Report: {report.url}")
                if share:
                    say(f"Anyone who has the link can view the whole project {entity}/{project}, and its later runs.")
                    say(f"Share link: {report.enable_share_link()}")
        except WandbFailure as failure:
            raise WandbFailure(f"{failure} The runs are uploaded. Try again, or use {page}.") from failure


def _stored_receipt(result: Result, folder: Path) -> Receipt:
    """Return a loaded result's receipt. It is named after the config as written, to which loading may add defaults."""
    written = json.loads((folder / RESULT_FILE).read_bytes())["config"]
    return read_receipt(receipt_path(replace(result, config=written), folder))


def _upload(settings: Any, result: Result, receipt: Receipt, text: bool) -> None:
    """Send a whole result, and record that in its receipt. `text` adds the user's text."""
    if text or receipt.text != "none":
        # Text that was sent before stays in the run, and its names may be the user's.
        receipt.text = "some"
        receipt.identity = {key: value for key, value in receipt.identity.items() if text or key not in NAMES}
    receipt.sent = False
    WandbRun(settings, result, receipt, "online", text).finish(result)
    receipt.sent = True
    if text:
        receipt.text = "all"
    receipt.save()
    if receipt.sync_marker and receipt.sync_marker.parent.is_dir():
        receipt.sync_marker.touch()


def _check_online(directory: Path, page: Path) -> None:
    mode = chosen_mode(directory)
    if mode in ("offline", "disabled"):
        by_variable = f"WANDB_MODE is {os.environ.get('WANDB_MODE')}, so nothing was uploaded. Set it to online"
        by_file = f"W&B is {mode} in {directory}, so nothing was uploaded. Run `wandb online` there"
        problem = by_variable if os.environ.get("WANDB_MODE") else f"{by_file} or set WANDB_MODE=online"
        raise InputError(f"{problem}. {page} has the same evidence.")


def _shared_project(jobs: Sequence[tuple[Result, Receipt]]) -> tuple[str | None, str | None]:
    """Return the entity and the project as far as they are decided, and refuse jobs that differ in them."""
    entities, projects = ({decided_settings(*job).get(key) for job in jobs} - {None} for key in ("entity", "project"))
    if (n := max(len(entities), len(projects))) > 1:
        raise InputError(f"These results belong to {n} W&B projects. Give a folder whose jobs share one.")
    return next(iter(entities), None), next(iter(projects), None)


def _check_shareable(api: Any, project: str, receipts: Sequence[Receipt], text: bool) -> None:
    """Refuse a project that holds more than this command would upload, since a share link opens all of it."""
    ours = {receipt.identity["run_id"] for receipt in receipts}
    problems = []
    if other := next((run for run in api.runs(project) if run.id not in ours), None):
        problems.append(f"other runs, such as {quoted(other.name)}")
    if not text and (n := sum(receipt.text != "none" for receipt in receipts)):
        problems.append(f"{counted(n, 'run')} of this folder that may have your text")
    if problems:
        raise InputError(
            f"A share link would open the whole W&B project {project}, which holds {', and '.join(problems)}. "
            "Add --anyway to share it all, or run the jobs again in a new project, with wandb.project=NAME."
        )
