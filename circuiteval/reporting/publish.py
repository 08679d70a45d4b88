"""The views that are made once a result is safely stored. A failure here costs a warning, never the result."""

from pathlib import Path

from circuiteval.results.record import Result
from circuiteval.results.sweep import Sweep


def publish(result: Result, folder: Path) -> None:
    pass


def publish_sweep(sweep: Sweep, folder: Path) -> None:
    pass
