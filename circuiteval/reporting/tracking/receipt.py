"""Which W&B run is a result's. A `wandb/` folder may also hold the user's runs, and those of earlier results."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from circuiteval.core import digest
from circuiteval.files.atomic import write_atomically
from circuiteval.results import Result

WANDB_FOLDER = "wandb"


class Receipt(BaseModel):
    """What is known of a result's run. It is stored in the job's `wandb/` folder."""

    identity: dict[str, Any] = {}  # W&B's settings, such as `run_id` and `project`
    launched_in: str | None = None
    file: str | None = None  # the run's `.wandb` file, where the run has ended but wasn't uploaded
    sent: bool = False
    # How much of the user's text the run holds. Where a receipt doesn't say, it may be all.
    text: Literal["none", "some", "all"] = "all"

    def marker(self, folder: Path) -> Path | None:
        """Return the file that `wandb sync` leaves beside an uploaded run. The job's folder may have moved."""
        if self.file is None:
            return None
        file = Path(self.file)
        moved = folder / WANDB_FOLDER / file.parent.name / file.name
        return (moved if moved.exists() else file).with_suffix(".wandb.synced")

    def uploaded(self, folder: Path) -> bool:
        marker = self.marker(folder)
        return self.sent or (marker is not None and marker.exists())


def receipt_path(result: Result, folder: Path) -> Path:
    return folder / WANDB_FOLDER / f"circuiteval-{digest([result.setup.job.created, result.config])}.json"


def write_receipt(receipt: Receipt, path: Path) -> None:
    write_atomically(path, receipt.model_dump_json(indent=1) + "\n")


def read_receipt(path: Path) -> Receipt:
    """Return the receipt at a path, or an empty one where the result has no run."""
    with suppress(OSError, ValidationError):
        return Receipt.model_validate_json(path.read_bytes())
    return Receipt(text="none")
