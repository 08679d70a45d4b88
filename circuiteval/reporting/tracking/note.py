"""Which W&B run is a result's. A `wandb/` folder may also hold the user's runs, and those of earlier results."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from circuiteval.core import digest
from circuiteval.files.atomic import write_atomically
from circuiteval.results import Result

WANDB_FOLDER = "wandb"
OLD_NOTE = "run_file.txt"  # the first release's, which holds the path of the run's file


class Note(BaseModel):
    identity: dict[str, Any] = {}  # W&B's settings, such as `run_id` and `project`
    launched_in: str | None = None
    file: str | None = None  # the run's `.wandb` file, where it is a whole offline run
    sent: bool = False
    # How much of the user's text the run holds. A note that doesn't say is of a release that logged all of it.
    text: Literal["none", "some", "all"] = "all"

    def marker(self, folder: Path) -> Path | None:
        """`wandb sync` leaves it, and skips a run that has it. The job's folder may have moved."""
        if self.file is None:
            return None
        file = Path(self.file)
        moved = folder / WANDB_FOLDER / file.parent.name / file.name
        return (moved if moved.exists() else file).with_suffix(".wandb.synced")

    def uploaded(self, folder: Path) -> bool:
        marker = self.marker(folder)
        return self.sent or (marker is not None and marker.exists())


def note_path(result: Result, folder: Path) -> Path:
    return folder / WANDB_FOLDER / f"circuiteval-{digest([result.provenance.get('created'), result.config])}.json"


def write_note(note: Note, path: Path) -> None:
    write_atomically(path, note.model_dump_json(indent=1) + "\n")


def read_note(result: Result, folder: Path) -> Note:
    """An empty one where the result has no run."""
    with suppress(OSError, ValidationError):
        return Note.model_validate_json(note_path(result, folder).read_bytes())
    with suppress(OSError, KeyError):
        written = Path(os.fsdecode((folder / WANDB_FOLDER / OLD_NOTE).read_bytes()))
        file = folder / WANDB_FOLDER / written.parent.name / written.name
        if result.provenance["created"].encode() in file.read_bytes():  # Otherwise it is an earlier result's.
            return Note(identity={"run_id": file.stem.removeprefix("run-")}, file=str(file))
    return Note(text="none")
