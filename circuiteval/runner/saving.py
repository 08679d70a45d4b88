"""Writes a job's result into its folder, with the files that its protocols emit."""

from collections.abc import Sequence
from pathlib import Path

from circuiteval.core import Progress
from circuiteval.files.atomic import writing_in
from circuiteval.files.own_files import replace_own, write_own
from circuiteval.results import Result
from circuiteval.results.folders import move_earlier_run
from circuiteval.results.store import save_result
from circuiteval.runner.inputs import inputs_of
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected

TRACEBACK_FILE = "traceback.txt"


class ResultWriter:
    """Saves one job's result again and again. An earlier run's files are moved away before the first save."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder
        self.progress = progress
        self.traceback_file: Path | None = None
        self._folder_is_clear = False

    def save(self, result: Result, job: Job, selected: Sequence[Selected], tracebacks: str) -> None:
        """Write the result, or raise `Unwritable`."""
        with writing_in(self.folder):
            if not self._folder_is_clear:
                emits = [file.name for each in selected for file in each.protocol.emits]
                if moved := move_earlier_run(self.folder, inputs_of(job, selected), emits):
                    self.progress.announce(moved)
                self._folder_is_clear = True
            save_result(result, self.folder)
            for each in selected:
                if _has_figures(result, each.name):
                    self._emit(result, each)
            if tracebacks:
                self.traceback_file = write_own(self.folder, TRACEBACK_FILE, tracebacks)

    def _emit(self, result: Result, each: Selected) -> None:
        for file in each.protocol.emits:
            if (content := file.content(result)) is not None:
                replace_own(self.folder, file.name, content)


def _has_figures(result: Result, name: str) -> bool:
    return name in result.protocols and not result.protocols[name].error and result.verdicts[name] != "undefined"
