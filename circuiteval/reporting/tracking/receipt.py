"""Which W&B run is a result's. A `wandb/` folder may also hold the user's runs, and those of earlier results."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from circuiteval.core import digest
from circuiteval.files.writing import write_atomically
from circuiteval.results import Result


class Receipt(BaseModel):
    """What is known of a result's run. It is stored in the job's `wandb/` folder."""

    path: Path = Field(Path(), exclude=True)
    identity: dict[str, Any] = {}  # W&B's settings, such as `run_id` and `project`
    launched_in: str | None = None
    file: str | None = None  # the run's `.wandb` file, where the run has ended but wasn't uploaded
    sent: bool = False
    # How much of the user's text the run holds. Where a receipt doesn't say, it may be all.
    text: Literal["none", "some", "all"] = "all"

    @property
    def sync_marker(self) -> Path | None:
        """The file that `wandb sync` leaves beside an uploaded run. The job's folder may have moved."""
        if self.file is None:
            return None
        file = Path(self.file)
        moved = self.path.parent / file.parent.name / file.name
        return (moved if moved.exists() else file).with_suffix(".wandb.synced")

    @property
    def is_uploaded(self) -> bool:
        return self.sent or (self.sync_marker is not None and self.sync_marker.exists())

    def save(self) -> None:
        write_atomically(self.path, self.model_dump_json(indent=1) + "\n")


def receipt_path(result: Result, folder: Path) -> Path:
    return folder / "wandb" / f"circuiteval-{digest([result.setup.job.created, result.config])}.json"


def read_receipt(path: Path) -> Receipt:
    """Return the receipt at a path, or an empty one where the result has no run."""
    with suppress(OSError, ValidationError):
        return Receipt.model_validate_json(path.read_bytes()).model_copy(update={"path": path})
    return Receipt(path=path, text="none")
