"""The progress bar. It shows at a terminal and in a notebook, and is gone when the work is done."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import timedelta
from importlib import import_module

from rich import progress as rich

from circuiteval.core import Progress, printable
from circuiteval.reporting.console import console, plain

REDRAWS_PER_SECOND = 4
NOTEBOOK_CELLS = 30


class Bar(Progress):
    """Rich's bar, for a terminal."""

    def __init__(self, display: rich.Progress, prefix: str) -> None:
        self.display = display
        self.prefix = prefix
        self.task = display.add_task(f"{prefix}preparing", total=None)
        self.total = 0

    def stage(self, label: str) -> None:
        self.display.remove_task(self.task)
        self.task = self.display.add_task(self.prefix + label, total=None)
        self.total = 0

    def expect(self, units: int) -> None:
        self.total += units
        self.display.update(self.task, total=self.total)

    def advance(self, units: int) -> None:
        self.display.advance(self.task, units)

    def announce(self, message: str) -> None:
        self.display.console.print(plain(message, "dim"), soft_wrap=True)


class NotebookBar(Progress):
    """One line of plain text that is redrawn in place. Rich's own bar would need ipywidgets."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.output = import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)
        self.stage("preparing")

    def stage(self, label: str) -> None:
        self.label = self.prefix + label
        self.done = 0
        self.total = 0
        self.started = time.monotonic()
        self._draw()

    def expect(self, units: int) -> None:
        self.total += units
        # Otherwise the bar would look full until the next batch ends.
        if self.looks_done:
            self._draw()

    def advance(self, units: int) -> None:
        self.done += units
        if time.monotonic() - self.drawn_at > 1 / REDRAWS_PER_SECOND:
            self._draw()

    def announce(self, message: str) -> None:
        print(printable(message), flush=True)

    def close(self) -> None:
        self.output.update({"text/plain": ""}, raw=True)

    def _draw(self) -> None:
        self.drawn_at = time.monotonic()
        self.looks_done = self.done >= self.total
        line = self.label
        if self.total:
            bar = ("█" * (NOTEBOOK_CELLS * min(self.done, self.total) // self.total)).ljust(NOTEBOOK_CELLS, "░")
            line += f" {bar} {self.done}/{self.total} {timedelta(seconds=int(self.drawn_at - self.started))}"
        self.output.update({"text/plain": line}, raw=True)


@contextmanager
def progress_display(prefix: str = "") -> Iterator[Progress]:
    """Show a progress bar while the block runs, with `prefix` before the name of each stage."""
    stderr = console(stderr=True)
    if stderr.is_jupyter:
        with closing(NotebookBar(prefix)) as bar:
            yield bar
        return
    counts = rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    columns = rich.TextColumn("{task.description}"), *counts
    display = rich.Progress(
        *columns, console=stderr, transient=True, refresh_per_second=REDRAWS_PER_SECOND, redirect_stdout=False
    )
    with display if stderr.is_terminal else nullcontext():
        yield Bar(display, prefix)
