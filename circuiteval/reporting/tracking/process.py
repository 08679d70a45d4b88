"""Our end of `worker.py`. Only `wait` blocks, and only until a deadline."""

import json
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from circuiteval.reporting.tracking import worker
from circuiteval.reporting.tracking.client import SHARED_SERVICE
from circuiteval.reporting.tracking.contents import Step

PATIENCE = 30.0  # seconds for the server, before allowing for the number and size of the tables
LOCAL_PATIENCE = 120.0  # for work that needs no server, on however slow a disk
SECONDS_PER_TABLE = 1.0
SLOWEST_LINE = 250_000  # bytes a second
SERVICE_EXIT_SECONDS = 5.0
# Each would put the job into a run that exists already, and a sweep's jobs all into one.
OF_ANOTHER_RUN = ("WANDB_RESUME", "WANDB_RESUME_FROM", "WANDB_FORK_FROM")
OF_AN_AGENT = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH")
TROUBLE = re.compile(r"wandb: (?:ERROR |WARNING (?=Fatal error))(.*?)(?:\. |$)")


@dataclass
class State:
    """What the worker has said so far."""

    mode: str | None = None  # none until it is known that there will be a run
    identity: dict[str, Any] = field(default_factory=dict)
    login_missing: bool = False
    file: str | None = None
    url: str | None = None
    error: str | None = None
    finished: bool = False


class RunProcess:
    """Of the run's settings, `given` beat the user's own W&B settings, which beat `defaults`."""

    def __init__(
        self,
        folder: Path,
        launched_in: Path,
        mode: str,
        given: Mapping[str, Any],
        defaults: Mapping[str, Any],
        *,
        for_agent: bool = False,
        outage: bool = False,
        resume: bool = False,
        on_change: Callable[[State], None] = lambda state: None,
    ) -> None:
        self.state, self._on_change = State(), on_change
        self._allowance, self._last_line = 0.0, ""
        self._mode_known, self._waiting_since = threading.Event(), time.monotonic()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        hidden = {SHARED_SERVICE, *OF_ANOTHER_RUN, *(() if for_agent else OF_AN_AGENT)}
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        # W&B would otherwise start to report on its own use before it is settled that the run is online.
        environment["WANDB_ERROR_REPORTING"] = "false"
        plan = {"folder": str(folder.resolve()), "mode": mode, "given": dict(given), "defaults": dict(defaults)}
        self._outbox.put(pickle.dumps(plan | {"outage": outage, "resume": "allow" if resume else None}))
        self._process = subprocess.Popen(
            [sys.executable, "-P", worker.__file__, str(os.getpid())],
            cwd=launched_in,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the job, which then ends the run.
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def log(self, step: Step) -> None:
        message = pickle.dumps(vars(step))
        self._allowance += SECONDS_PER_TABLE * len(step.tables) + len(message) / SLOWEST_LINE
        self._outbox.put(message)

    def finish(self, exit_code: int) -> None:
        self._outbox.put(pickle.dumps(exit_code))
        self._waiting_since = time.monotonic()

    def wait(self, seconds: float | None = None) -> str | None:
        """Waits for the run to end, and stops the process. Returns what went wrong, if anything did."""
        try:
            if seconds is None:
                self._mode_known.wait(LOCAL_PATIENCE)
                online = self.state.mode == "online"
                seconds = max((PATIENCE if online else LOCAL_PATIENCE) + self._allowance, _own_patience())
            status = self._process.wait(max(self._waiting_since + seconds - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            self.stop()
        if self.state.error:
            said = self.state.error.partition("\n")[0].rstrip(".")
            return f"W&B failed: {said}."
        if self.state.finished or status == 0:
            return None
        if status is None:
            return f"W&B didn't finish in {seconds:.0f} s."
        return f"W&B's process ended with status {status}. {self._last_line}".strip()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._outbox.put(None)
        # W&B's service sees that the worker is gone, and ends. It holds the pipe open until then.
        self._reader.join(SERVICE_EXIT_SECONDS)

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # `wait` tells of a worker that has ended.
            for message in iter(self._outbox.get, None):
                pipe.write(message)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in (raw.decode(errors="replace").strip() for raw in pipe):
                if line.startswith(worker.EVENT):
                    vars(self.state).update(json.JSONDecoder().raw_decode(line, len(worker.EVENT))[0])
                    if self.state.mode and not self._mode_known.is_set():
                        self._waiting_since = time.monotonic()  # Importing W&B isn't the server's time.
                        self._mode_known.set()
                    self._on_change(self.state)
                elif trouble := TROUBLE.match(line):
                    self.state.error = self.state.error or trouble[1]
                elif line:
                    self._last_line = line
        self._mode_known.set()


def _own_patience() -> float:
    """W&B keeps the user's timeouts itself. Ours mustn't cut them short."""
    with suppress(ValueError):  # The worker refuses what isn't a number.
        return sum(float(os.environ.get(name, 0)) for name in ("WANDB_INIT_TIMEOUT", "WANDB_FINISH_TIMEOUT"))
    return 0
