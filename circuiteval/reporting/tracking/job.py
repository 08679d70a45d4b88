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
from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.receipt import Receipt, receipt_path, write_receipt
from circuiteval.reporting.tracking.run import WandbRun, run_identity
from circuiteval.reporting.tracking.session import LOG_IN, WandbFailure, chosen_mode, has_login, session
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
        self._session = ExitStack()

    def log(self, result: Result) -> None:
        """Log what is new in the result. Input that is refused before any protocol begins leaves no run."""
        self.result = result
        if self._run:
            self._run.log(self._updates.next(result))
        elif not self._has_begun and (result.protocols or result.status in ("running", "error")):
            self._has_begun = True
            self._begin()

    def close(self, interrupted: bool) -> None:
        with self._session:
            if self._run is None:
                return
            try:
                try:
                    self._run.log(self._updates.next(self.result, last=True))
                finally:
                    self._run.finish(failed=interrupted or self.result.status != "ok")
            except WandbFailure as failure:
                self._problem = str(failure)
            except KeyboardInterrupt:
                self._tell_unsent("W&B was interrupted.")
                raise
            else:
                self._receipt.sent = self._run.is_online
            self._receipt.file = None if self._receipt.sent else self._run.file
            self._write_receipt()
            if self._problem:
                self._tell_kept(self._run, self._problem)

    def _begin(self) -> None:
        settings = self.result.settings
        mode = chosen_mode(self.launched_in) if settings.wandb_mode == "auto" else settings.wandb_mode
        if mode == "disabled":
            return
        self._text = settings.wandb_text
        self._updates = contents.Updates(self._text)
        self._receipt = Receipt(launched_in=str(self.launched_in), text="all" if self._text else "none")
        first = self._updates.next(self.result)
        try:
            self._run = self._open("offline" if self._sweep in _sweeps_kept_offline else mode, first)
        except WandbFailure as failure:
            self._problem = str(failure)
            # A session keeps the id of a run that failed to begin, so the offline run needs a new session.
            self._session.close()
            try:
                self._run = self._open("offline", first)
            except WandbFailure:
                self._tell_unsent(self._problem)
                return
        self._receipt.identity = self._run.identity
        self._write_receipt()
        if self._run.url:
            _announce(self._run.url)
        self._run.log(first)

    def _open(self, mode: str | None, first: contents.Update) -> WandbRun:
        """Begin the run. Without a mode it is online for a user who is logged in."""
        started = self._session.enter_context(session(self.launched_in, mode or "online"))
        if mode != "offline" and not has_login(started):
            self._problem = mode and f"You aren't logged in to W&B. {LOG_IN}"
            mode = "offline"
        # `wandb agent` names one run. A caller's live run is that one, and a sweep's jobs can't share it.
        for_agent = "WANDB_SWEEP_ID" in os.environ and sys.modules["wandb"].run is None and not self._sweep
        given = contents.given_settings(self.result) | self._receipt.identity
        identity = run_identity(started, given, contents.default_settings(self.result, self._text), for_agent)
        # Written first, since the server may make the run although its answer is lost.
        self._receipt.identity = identity
        self._write_receipt()
        return WandbRun(started, self.folder, mode or "online", identity, first.config, for_agent=for_agent)

    @property
    def _sweep(self) -> str | None:
        return self.result.setup.job.sweep

    def _write_receipt(self) -> None:
        write_receipt(self._receipt, receipt_path(self.result, self.folder))

    def _tell_unsent(self, problem: str) -> None:
        if self._sweep:
            _sweeps_kept_offline.add(self._sweep)
        command = self._report_command(self.folder)
        warn(f"{problem} Its run may lack something, but the result is stored. Upload it with: {command}")

    def _tell_kept(self, run: WandbRun, problem: str) -> None:
        if self._sweep:
            _sweeps_kept_offline.add(self._sweep)
            of_hydra = (folder for folder in self.folder.parents if (folder / "multirun.yaml").is_file())
            command = self._report_command(next(of_hydra, self.folder.parent))
            warn(f"{problem} This job and those after it are kept offline. Upload them with: {command}")
        else:
            flags = ["--include-online"] if run.is_online else []
            command = shlex.join(["wandb", "sync", *flags, os.path.dirname(run.file)])
            warn(f"{problem} The run is kept offline. Upload it with: {command}")

    def _report_command(self, folder: Path) -> str:
        return command_line(["report", str(folder), "--wandb", *(["--text"] if self._text else [])])


def _announce(url: str) -> None:
    with suppress(OSError):
        if console().is_terminal:  # The progress bar may be on this line.
            console().control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
        say(f"W&B: {url}")
