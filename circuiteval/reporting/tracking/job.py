"""A job's live run."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from rich.control import Control
from rich.segment import ControlType

from circuiteval.core.command_line import command_line
from circuiteval.reporting.console import console, say, warn
from circuiteval.reporting.tracking import contents
from circuiteval.reporting.tracking.client import LOG_IN
from circuiteval.reporting.tracking.note import Note, note_path, write_note
from circuiteval.reporting.tracking.process import RunProcess, State
from circuiteval.results import Result

INTERRUPTED_PATIENCE = 3.0  # seconds

# Otherwise an outage would hold up every job of a sweep in turn.
_sweeps_kept_offline: set[str] = set()


def wants_a_run(result: Result) -> bool:
    """Input that is refused before any protocol begins leaves no run."""
    mode = result.config["wandb"]["mode"]
    if mode == "disabled" or (mode == "auto" and os.environ.get("WANDB_MODE") == "disabled"):
        return False
    return bool(result.protocols) or result.status in ("running", "error")


class JobRun:
    def __init__(self, result: Result, folder: Path, launched_in: Path) -> None:
        self.result, self.folder, self.launched_in = result, folder, launched_in
        self.text = result.config["wandb"]["text"]
        self.steps = contents.Steps(self.text)
        self.note = Note(launched_in=str(launched_in), text="all" if self.text else "none")
        self.note_path = note_path(result, folder)
        self.announced = False
        self.for_agent = _takes_the_agents_run(result)
        self.process = RunProcess(
            folder,
            launched_in,
            result.config["wandb"]["mode"],
            contents.given_settings(result),
            contents.default_settings(result, self.text),
            for_agent=self.for_agent,
            outage=result.provenance.get("sweep") in _sweeps_kept_offline,
            on_change=self._announce,
        )

    def log(self, result: Result) -> None:
        self.result = result
        self.process.log(self.steps.next(result))

    def close(self, interrupted: bool) -> None:
        try:
            self.process.log(self.steps.next(self.result, last=True))
            self.process.finish(int(interrupted or self.result.status != "ok"))
            problem = self.process.wait(INTERRUPTED_PATIENCE if interrupted else None)
        except KeyboardInterrupt:
            self._left_unfinished("W&B was interrupted.")
            raise
        finally:
            self.process.stop()
        state = self.process.state
        if problem is None:
            self._record(state, whole=True)
            if state.login_missing:
                self._kept_offline(f"You aren't logged in to W&B. {LOG_IN}")
        elif state.mode == "online" and not interrupted and self._write_offline():
            self._kept_offline(problem)
        elif state.mode:
            self._left_unfinished(problem)
        elif not interrupted:
            warn(f"Nothing was logged. {problem} The result is stored.")

    def _announce(self, state: State) -> None:
        """Called from the thread that listens to the worker."""
        with suppress(OSError):  # It is written again at the end, and a failure is told then.
            self._record(state, whole=False)
        if state.url and not self.announced:
            self.announced = True
            with suppress(OSError):
                if console().is_terminal:  # The progress bar may be on this line.
                    console().control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
                say(f"W&B: {state.url}")

    def _record(self, state: State, whole: bool) -> None:
        if state.mode:
            self.note.identity = state.identity
            self.note.sent = whole and state.mode == "online"
            self.note.file = state.file if whole and state.mode == "offline" else None
            write_note(self.note, self.note_path)

    def _write_offline(self) -> bool:
        """The same run once more, since the files of one that was stopped may lack its end."""
        process = RunProcess(self.folder, self.launched_in, "offline", self.note.identity, {}, for_agent=self.for_agent)
        try:
            for step in self.steps.taken:
                process.log(step)
            process.finish(int(self.result.status != "ok"))
            whole = process.wait() is None
        finally:
            process.stop()
        self._record(process.state, whole)
        return whole

    def _left_unfinished(self, problem: str) -> None:
        if self.process.state.mode:
            command = self._report_command(self.folder)
            warn(f"{problem} Its run may lack something, but the result is stored. Upload it with: {command}")

    def _kept_offline(self, problem: str) -> None:
        if sweep := self.result.provenance.get("sweep"):
            _sweeps_kept_offline.add(sweep)
            of_hydra = (folder for folder in self.folder.parents if (folder / "multirun.yaml").is_file())
            command = self._report_command(next(of_hydra, self.folder.parent))
            warn(f"{problem} This job and those after it are kept offline. Upload them with: {command}")
        else:
            command = shlex.join(["wandb", "sync", os.path.dirname(str(self.note.file))])
            warn(f"{problem} The run is kept offline. Upload it with: {command}")

    def _report_command(self, folder: Path) -> str:
        return command_line(["report", str(folder), "--wandb", *(["--text"] if self.text else [])])


def _takes_the_agents_run(result: Result) -> bool:
    """`wandb agent` names one run. A caller's live run is that one, and a sweep's jobs can't share it."""
    callers_run = getattr(sys.modules.get("wandb"), "run", None)
    return "WANDB_SWEEP_ID" in os.environ and callers_run is None and not result.provenance.get("sweep")
