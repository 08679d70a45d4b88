"""A job's W&B run, as files under the job's folder."""

import os
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.client import library
from circuiteval.results import Result

WANDB_FOLDER = "wandb"
NOTE_FILE = "run_file.txt"  # where the job's run was written


@dataclass(frozen=True)
class OfflineRun:
    file: Path

    @property
    def id(self) -> str:
        return self.file.stem.removeprefix("run-")

    @property
    def marker(self) -> Path:
        """`wandb sync` leaves it, and skips a run that has it."""
        return self.file.with_suffix(".wandb.synced")


def uploadable_run(result: Result, folder: Path) -> OfflineRun:
    """The job's run, written now where it has none that can be uploaded whole."""
    note = folder / WANDB_FOLDER / NOTE_FILE
    if not note.is_file():
        return write_run(result, folder)
    written = Path(os.fsdecode(note.read_bytes()))
    run = OfflineRun(folder / WANDB_FOLDER / written.parent.name / written.name)
    if run.marker.exists() or (run.file.is_file() and run.file.resolve() == written):
        return run
    # A run names its tables by absolute paths, and `wandb sync` passes over those it can't find without a word.
    if run.file.is_file() and written.parent.name.startswith("offline-run-"):
        shutil.rmtree(run.file.parent)
    return write_run(result, folder, run.id)


def write_run(result: Result, folder: Path, run_id: str | None = None) -> OfflineRun:
    home = folder.resolve()
    # Tables are staged in the data folder until they are uploaded, and it is otherwise under HOME.
    with library(WANDB_MODE="offline", WANDB_DATA_DIR=str(home / WANDB_FOLDER)) as wandb:
        settings = wandb.Settings(
            console="off", symlink=False, disable_git=True, save_code=False, x_disable_meta=True, x_disable_stats=True
        )
        run = wandb.init(
            # An agent names its run. Elsewhere a WANDB_RUN_ID would merge all jobs into one.
            id=None if "WANDB_SWEEP_ID" in os.environ else run_id or secrets.token_hex(5),
            dir=str(home),
            project=result.config["wandb"]["project"],
            entity=result.config["wandb"]["entity"],
            group=result.provenance.get("sweep"),
            job_type=result.choices.get("protocol"),
            name=contents.name_of(result),
            config=contents.config_of(result),
            settings=settings,
        )
        # W&B otherwise keeps a table's first 10,000 rows.
        longest = max(map(len, result.tables.values()), default=0)
        wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS = max(longest, wandb.Table.MAX_ARTIFACT_ROWS)
        tables = {
            key: wandb.Table(columns=list(table.columns), data=contents.rows_of(table))
            for key, table in contents.tables_of(result).items()
        }
        run.log(contents.summary_of(result) | tables)
        file = Path(run.settings.sync_file)
        run.finish(exit_code=int(result.status != "ok"))
    (home / WANDB_FOLDER / NOTE_FILE).write_bytes(bytes(file))
    return OfflineRun(file)
