"""Sending stored results that W&B doesn't have whole, each into the run that it began."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.receipt import read_receipt, receipt_path, write_receipt
from circuiteval.reporting.tracking.run import WandbRun, run_identity
from circuiteval.results import Result
from circuiteval.results.store import RESULT_FILE

NAMES = ("run_name", "run_job_type")  # the settings that are made of a job's choices


class StoredJob:
    """A stored result, with the receipt of its run."""

    def __init__(self, result: Result, folder: Path) -> None:
        self.result = result
        self.folder = folder
        # The receipt is named after the config as it was written, to which loading may add defaults.
        written = json.loads((folder / RESULT_FILE).read_bytes())["config"]
        self.receipt_path = receipt_path(replace(result, config=written), folder)
        self.receipt = read_receipt(self.receipt_path)

    @property
    def settings(self) -> dict[str, str]:
        """Those of the run's settings that are decided already."""
        return contents.given_settings(self.result) | self.receipt.identity

    def is_waiting(self, text: bool) -> bool:
        return not self.receipt.uploaded(self.folder) or (text and self.receipt.text != "all")


def upload(session: Any, job: StoredJob, text: bool) -> None:
    """Send a whole result, and record that in its receipt. `text` adds the user's text."""
    receipt = job.receipt
    has_begun = "run_id" in receipt.identity
    if text or receipt.text != "none":
        # Text that was sent before stays in the run, and its names may be the user's.
        receipt.text = "some"
        receipt.identity = {key: value for key, value in receipt.identity.items() if text or key not in NAMES}
    # Written first, so that a second try goes to the same run however this one ends.
    receipt.identity = run_identity(session, job.settings, contents.default_settings(job.result, text))
    receipt.sent = False
    write_receipt(receipt, job.receipt_path)

    update = contents.Updates(text).next(job.result, last=True)
    run = WandbRun(session, job.folder, "online", receipt.identity, update.config, resume=has_begun)
    try:
        run.log(update)
    finally:
        run.finish(failed=job.result.status != "ok")

    receipt.identity = run.identity
    receipt.sent = True
    if text:
        receipt.text = "all"
    write_receipt(receipt, job.receipt_path)
    if (marker := receipt.marker(job.folder)) and marker.parent.is_dir():
        marker.touch()
