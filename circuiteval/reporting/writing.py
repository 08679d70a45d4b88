"""Writing a page, a figure or a table into a folder that may also hold the user's files."""

from pathlib import Path

from circuiteval.files.own_files import write_own
from circuiteval.reporting.console import warn
from circuiteval.results.folders import adopt_earlier_release


def write_view(folder: Path, name: str, content: str | bytes) -> Path:
    """`name` is a path below the folder of a run or sweep. Returns where it went."""
    adopt_earlier_release(folder)
    path = write_own(folder, name, content)
    if path != folder / name:
        warn(f"{folder / name} was written or changed by someone else, and stays as it is. The new one is {path.name}.")
    return path
