"""`report --wandb`: uploads stored results, and builds a W&B Report of them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, counted, listed, quoted
from circuiteval.reporting.console import say
from circuiteval.reporting.prose import sweep_view
from circuiteval.reporting.tracking.session import LOG_IN, WandbFailure, chosen_mode, has_login, process_kept, session
from circuiteval.reporting.tracking.upload import StoredJob, upload
from circuiteval.reporting.tracking.without_text import sweep_without_text
from circuiteval.results.sweep import Sweep

LONGEST_TITLE = 128


def report_to_wandb(sweep: Sweep, skipped: Sequence[str], page: Path, *, text: bool, share: bool, anyway: bool) -> None:
    """Upload the runs that W&B lacks, and save a Report of them.

    `page` is the HTML report, which stands in wherever W&B can't be used. The keywords are the command's flags.
    """
    import wandb

    jobs = [StoredJob(job, job.folder) for job in sweep.results if job.config and job.folder]
    if not jobs:
        raise InputError(f"No job here got as far as a run, so there is nothing for W&B. {page} says why.")
    for directory in sorted({os.getcwd(), *(job.receipt.launched_in for job in jobs if job.receipt.launched_in)}):
        _check_online(Path(directory), page)
    with session(Path.cwd(), "online") as started, process_kept():
        if not has_login(started):
            instead = f"{page} has the same evidence, and needs no account."
            raise InputError(f"You aren't logged in to W&B. {LOG_IN} {instead}")
        _home(jobs)
        _upload_waiting(started, jobs, text)
        try:
            entity, project = _home(jobs)
            api = wandb.Api()
            entity = entity or api.settings["entity"] or api.default_entity
            if share and not anyway:
                _check_shareable(api, f"{entity}/{project}", jobs, text)
            report = _saved_report(sweep, len(skipped), jobs, entity, project, text)
            say(f"W&B Report: {report.url}")
            if share:
                say(f"Anyone who has the link can view the whole project {entity}/{project}, and its later runs.")
                say(f"Share link: {report.enable_share_link()}")
        except InputError:
            raise
        except Exception as error:  # W&B raises many kinds, and a bare Exception too.
            failure = WandbFailure.from_error(error)
            raise WandbFailure(f"{failure} The runs are uploaded. Try again, or use {page}.") from error


def _upload_waiting(started: Any, jobs: Sequence[StoredJob], text: bool) -> None:
    if waiting := [job for job in jobs if job.is_waiting(text)]:
        say(f"Uploading {counted(len(waiting), 'run')} to W&B.")
    try:
        for job in waiting:
            upload(started, job, text)
    except WandbFailure as failure:
        raise WandbFailure(f"{failure} Nothing is lost. The same command sends the rest.") from None
    except OSError as error:
        raise InputError(f"Can't write {error.filename}: {error.strerror}.") from None


def _check_online(directory: Path, page: Path) -> None:
    mode = chosen_mode(directory)
    if mode in ("offline", "disabled"):
        by_variable = f"WANDB_MODE is {os.environ.get('WANDB_MODE')}, so nothing was uploaded. Set it to online"
        by_file = f"W&B is {mode} in {directory}, so nothing was uploaded. Run `wandb online` there"
        problem = by_variable if os.environ.get("WANDB_MODE") else f"{by_file} or set WANDB_MODE=online"
        raise InputError(f"{problem}. {page} has the same evidence.")


def _home(jobs: Sequence[StoredJob]) -> tuple[str | None, str | None]:
    """Return the entity and the project as far as they are decided, and refuse jobs that differ in them."""
    entities, projects = ({job.settings.get(key) for job in jobs} - {None} for key in ("entity", "project"))
    if (homes := max(len(entities), len(projects))) > 1:
        raise InputError(f"These results belong to {homes} W&B projects. Give a folder whose jobs share one.")
    return next(iter(entities), None), next(iter(projects), None)


def _check_shareable(api: Any, project: str, jobs: Sequence[StoredJob], text: bool) -> None:
    """Refuse a project that holds more than this command would upload, since a share link opens all of it."""
    ours = {job.settings["run_id"] for job in jobs}
    problems = []
    if other := next((run for run in api.runs(project) if run.id not in ours), None):
        problems.append(f"other runs, such as {quoted(other.name)}")
    if not text and (n := sum(job.receipt.text != "none" for job in jobs)):
        problems.append(f"{counted(n, 'run')} of this folder that may have your text")
    if problems:
        raise InputError(
            f"A share link would open the whole W&B project {project}, which holds {', and '.join(problems)}. "
            "Add --anyway to share it all, or run the jobs again in a new project, with wandb.project=NAME."
        )


def _saved_report(
    sweep: Sweep, damaged: int, jobs: Sequence[StoredJob], entity: str | None, project: str | None, text: bool
) -> Any:
    import wandb_workspaces.reports.v2 as reports

    from circuiteval.reporting.tracking.report_blocks import blocks_of

    sweep = sweep if text else sweep_without_text(sweep)
    run_ids = [job.settings["run_id"] for job in jobs]
    runs = reports.Runset(entity=entity, project=project, name="Jobs", filters=f"ID in {run_ids}")
    # The title goes into the URL unescaped.
    title = re.sub(r"[^A-Za-z0-9_.]+", " ", sweep_view.title(sweep) if text else _title(sweep)).strip()[:LONGEST_TITLE]
    blocks = blocks_of(sweep, damaged, runs, text)
    return reports.Report(entity=entity, project=project, title=title, blocks=blocks).save()


def _title(sweep: Sweep) -> str:
    """Return a title that names the protocols, since the circuit, the prompts and the model may all be withheld."""
    protocols = listed(list(dict.fromkeys(filter(None, (result.choices.get("protocol") for result in sweep)))))
    return f"circuiteval {protocols}" + (f" by {listed(sweep.axes)}" if sweep.axes else "")
