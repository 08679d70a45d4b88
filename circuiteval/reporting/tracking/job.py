"""A job's live run, and what the user is told where it doesn't reach W&B."""

import os
import shlex
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.control import Control
from rich.segment import ControlType

from circuiteval.core.command_line import command_line
from circuiteval.reporting.console import console, say, warn
from circuiteval.reporting.tracking.receipt import Receipt, receipt_path
from circuiteval.reporting.tracking.run import WandbRun
from circuiteval.reporting.tracking.session import LOG_IN, StillWaiting, WandbFailure, chosen_mode, has_login, session
from circuiteval.results import Result

# Otherwise an outage would hold up every job of a sweep in turn.
_sweeps_kept_offline: set[str] = set()


class JobRun:
    """Follows one job from its first stored result to its end."""

    def __init__(self, folder: Path, launched_in: Path) -> None:
        self.folder = folder
        self.launched_in = launched_in
        self._has_begun = False
        self._run: WandbRun | None = None
        self._problem: str | None = None  # why a run that should be online isn't

    def log(self, result: Result) -> None:
        """Log what is new in the result. Input that is refused before any protocol begins leaves no run."""
        self.result = result
        if not self._has_begun and (result.protocols or result.status in ("running", "error")):
            self._has_begun = True
            self._begin()
        if self._run:
            self._run.log(result)

    def close(self, interrupted: bool) -> None:
        """End the run, and say how to upload whatever hasn't arrived."""
        if self._run is None:
            return
        try:
            with self._session:
                self._run.finish(self.result, interrupted)
        except KeyboardInterrupt:
            self._tell_unsent("W&B was interrupted.")
            raise
        except StillWaiting as failure:
            self._tell_unsent(str(failure))
            return
        except WandbFailure as failure:
            self._problem = str(failure)
        self._receipt.sent = self._run.is_online and not self._problem
        self._receipt.file = None if self._receipt.sent else self._run.file
        self._receipt.save()
        if self._problem:
            self._tell_kept_offline(self._run, self._problem)

    def _begin(self) -> None:
        settings = self.result.settings
        mode = chosen_mode(self.launched_in) if settings.wandb_mode == "auto" else settings.wandb_mode
        if mode == "disabled":
            return
        self._receipt = Receipt(path=receipt_path(self.result, self.folder), launched_in=str(self.launched_in))
        self._receipt.text = "all" if settings.wandb_text else "none"
        try:
            self._open("offline" if self.result.setup.job.sweep in _sweeps_kept_offline else mode)
        except WandbFailure as failure:
            self._problem = str(failure)
            try:
                self._open("offline")
            except WandbFailure:
                self._tell_unsent(self._problem)

    def _open(self, mode: str | None) -> None:
        """Begin the run. Without a mode it is online for a user who is logged in."""
        # A session keeps the id of a run that failed to begin, so it ends with any failure.
        with ExitStack() as stack:
            settings = stack.enter_context(session(self.launched_in, mode or "online"))
            if mode != "offline" and not has_login(settings):
                self._problem = mode and LOG_IN
                mode = "offline"
            # `wandb agent` names one run. A caller's live run is that one, and a sweep's jobs can't share it.
            is_taken = sys.modules["wandb"].run is not None or self.result.setup.job.sweep
            for_agent = "WANDB_SWEEP_ID" in os.environ and not is_taken
            text = self.result.settings.wandb_text
            self._run = WandbRun(settings, self.result, self._receipt, mode or "online", text, for_agent)
            self._session = stack.pop_all()
        self._receipt.save()
        if self._run.url:
            with suppress(OSError):
                if console().is_terminal:  # The progress bar may be on this line.
                    console().control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
                say(f"W&B: {self._run.url}")

    def _tell_unsent(self, problem: str) -> None:
        if sweep := self.result.setup.job.sweep:
            _sweeps_kept_offline.add(sweep)
        command = self._report_command(self.folder)
        warn(f"{problem} Its run may lack something, but the result is stored. Upload it with: {command}")

    def _tell_kept_offline(self, run: WandbRun, problem: str) -> None:
        if sweep := self.result.setup.job.sweep:
            _sweeps_kept_offline.add(sweep)
            of_hydra = (folder for folder in self.folder.parents if (folder / "multirun.yaml").is_file())
            command = self._report_command(next(of_hydra, self.folder.parent))
            warn(f"{problem} This job and those after it are kept offline. Upload them with: {command}")
        else:
            flags = ["--include-online"] if run.is_online else []
            command = shlex.join(["wandb", "sync", *flags, os.path.dirname(run.file)])
            warn(f"{problem} The run is kept offline. Upload it with: {command}")

    def _report_command(self, folder: Path) -> str:
        return command_line(["report", str(folder), "--wandb", *(["--text"] if self._receipt.text == "all" else [])])
