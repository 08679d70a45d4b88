"""The end of a sweep: its tables, its summary at the terminal and its page."""

from collections.abc import Sequence
from pathlib import Path

from circuiteval.reporting.console import say
from circuiteval.reporting.publish import publish_sweep
from circuiteval.reporting.terminal.sweep import print_sweep
from circuiteval.reporting.writing import write_sweep_tables
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


def close_sweep(results: Sequence[Result], folder: Path, skipped: Sequence[str], verbose: bool) -> None:
    sweep = Sweep(results)
    write_sweep_tables(sweep, folder)
    say("")
    print_sweep(sweep, verbose)
    page = publish_sweep(sweep, folder, skipped)
    say(f"Report: {page.resolve()}" if page else f"Output: {folder.resolve()}")
