"""The progress bar. It shows only at a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as rich

from circuiteval.core import Progress
from circuiteval.reporting.console import console, plain


class Bar(Progress):
    def __init__(self, display: rich.Progress) -> None:
        self.display = display
        self.task = display.add_task("preparing", total=None)
        self.total = 0

    def stage(self, label: str) -> None:
        self.display.remove_task(self.task)
        self.task, self.total = self.display.add_task(label, total=None), 0

    def expect(self, units: int) -> None:
        self.total += units
        self.display.update(self.task, total=self.total)

    def advance(self, units: int) -> None:
        self.display.advance(self.task, units)

    def announce(self, message: str) -> None:
        self.display.console.print(plain(message, "dim"), soft_wrap=True)


@contextmanager
def progress_display() -> Iterator[Progress]:
    stderr = console(stderr=True)
    counts = rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    columns = rich.TextColumn("{task.description}"), *counts
    display = rich.Progress(*columns, console=stderr, transient=True, refresh_per_second=4, redirect_stdout=False)
    with display if stderr.is_terminal else nullcontext():
        yield Bar(display)
