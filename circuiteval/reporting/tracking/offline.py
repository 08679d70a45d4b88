"""A job's W&B run, as files under the job's folder."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.client import library
from circuiteval.results.record import Result

WANDB_FOLDER = "wandb"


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


def find_run(folder: Path) -> OfflineRun | None:
    files = sorted((folder / WANDB_FOLDER).glob("offline-run-*/run-*.wandb"))
    return OfflineRun(files[-1]) if files else None


def write_run(result: Result, folder: Path) -> OfflineRun:
    home = folder.resolve()
    # Tables are staged in the data folder until they are uploaded, and it is otherwise under HOME.
    with library(WANDB_MODE="offline", WANDB_DATA_DIR=str(home / WANDB_FOLDER)) as wandb:
        settings = wandb.Settings(
            console="off", symlink=False, disable_git=True, save_code=False, x_disable_meta=True, x_disable_stats=True
        )
        run = wandb.init(
            # An agent names its run. Elsewhere a WANDB_RUN_ID would merge all jobs into one.
            id=None if "WANDB_SWEEP_ID" in os.environ else secrets.token_hex(5),
            dir=str(home),
            project=result.config["wandb"]["project"],
            entity=result.config["wandb"]["entity"],
            group=result.provenance.get("sweep"),
            job_type=result.choices.get("protocol"),
            name=contents.name_of(result),
            config=contents.config_of(result),
            settings=settings,
        )
        tables = {
            key: wandb.Table(columns=list(table.columns), data=contents.rows_of(table))
            for key, table in contents.tables_of(result).items()
        }
        run.log(contents.summary_of(result) | tables)
        file = Path(run.settings.sync_file)
        run.finish(exit_code=int(result.status != "ok"))
    return OfflineRun(file)
