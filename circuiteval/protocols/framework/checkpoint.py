"""What a long protocol has done so far, kept on disk so that `resume` can go on from there."""

import io
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from circuiteval.core import Progress
from circuiteval.files.writing import replace_own, writing_in

FILE = "checkpoint-{}.npz"
SECONDS_BETWEEN_SAVES = 10

State = Mapping[str, np.ndarray]


@dataclass
class Checkpoint:
    """The state of a run's current protocol. Without a folder, nothing is kept."""

    folder: Path | None = None
    earlier: Sequence[Path] = ()  # the folders below which an earlier run may have left one
    progress: Progress = field(default_factory=Progress)
    key: str = ""  # of all that the protocol's figures depend on. The run sets it for each protocol in turn

    def __post_init__(self) -> None:
        self._saved_at = time.monotonic()

    def load(self) -> State | None:
        """Return the newest state that a run with the same key has left."""
        files = {file for root in self.earlier for file in root.rglob(FILE.format(self.key))}
        for file in sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True):
            try:
                with np.load(file) as stored:
                    state = dict(stored)
            except (OSError, ValueError, EOFError, BadZipFile) as error:
                self.progress.announce(f"Not reused: {file} is damaged ({error}).")
                continue
            self.progress.announce(f"Going on from {file}")
            return state
        return None

    def save(self, state: Callable[[], State]) -> None:
        """Store the state, unless the last one was stored a moment ago."""
        if self.folder is None or time.monotonic() - self._saved_at < SECONDS_BETWEEN_SAVES:
            return
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **state())
        with writing_in(self.folder):
            replace_own(self.folder, FILE.format(self.key), content.getvalue())
        self._saved_at = time.monotonic()

    def discard(self, key: str) -> None:
        """Delete the state of a protocol whose findings are stored."""
        if self.folder is not None:
            (self.folder / FILE.format(key)).unlink(missing_ok=True)
