"""Sending stored results that W&B doesn't have whole, each into the run that it began."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.client import WandbFailure
from circuiteval.reporting.tracking.note import Note, note_path, write_note
from circuiteval.reporting.tracking.process import RunProcess
from circuiteval.results import Result

AT_ONCE = 4
NAMES = ("run_name", "run_job_type")  # the settings that are made of a job's choices


@dataclass
class StoredJob:
    result: Result
    folder: Path
    note: Note

    @property
    def settings(self) -> dict[str, str]:
        """Those of the run's settings that are decided already."""
        return contents.given_settings(self.result) | self.note.identity

    def is_waiting(self, text: bool) -> bool:
        return not self.note.uploaded(self.folder) or (text and self.note.text != "all")


def upload(jobs: Sequence[StoredJob], text: bool) -> None:
    """A few go at a time, so that an outage shows as soon in a large sweep as in a small."""
    for start in range(0, len(jobs), AT_ONCE):
        with ExitStack() as running:
            begun = [(job, _begin(job, text, running)) for job in jobs[start : start + AT_ONCE]]
            problems = [_end(job, text, process) for job, process in begun]
        if problem := next(filter(None, problems), None):
            raise WandbFailure(problem)


def _begin(job: StoredJob, text: bool, running: ExitStack) -> RunProcess:
    defaults, resume = contents.default_settings(job.result, text), "run_id" in job.note.identity
    if text or job.note.text != "none":
        # Text that was sent before stays in the run, and its names may be the user's.
        job.note.text = "some"
        job.note.identity = {key: value for key, value in job.note.identity.items() if text or key not in NAMES}
    # Noted first, so that a second try goes to the same run however this one ends.
    job.note.identity.setdefault("run_id", defaults["run_id"])
    write_note(job.note, note_path(job.result, job.folder))
    process = RunProcess(job.folder, Path.cwd(), "online", job.settings, defaults, resume=resume)
    running.callback(process.stop)
    process.log(contents.Steps(text).next(job.result, last=True))
    process.finish(int(job.result.status != "ok"))
    return process


def _end(job: StoredJob, text: bool, process: RunProcess) -> str | None:
    problem = process.wait()
    job.note.identity |= process.state.identity
    job.note.sent = problem is None and process.state.mode == "online"
    if job.note.sent and text:
        job.note.text = "all"
    write_note(job.note, note_path(job.result, job.folder))
    if job.note.sent and (marker := job.note.marker(job.folder)) and marker.parent.is_dir():
        marker.touch()
    return problem
