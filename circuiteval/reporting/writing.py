"""Writing a page, a figure or a table into a folder that may also hold the user's files."""

from pathlib import Path

from circuiteval.core import file_digest
from circuiteval.files.writing import own_files, write_own
from circuiteval.reporting.console import warn
from circuiteval.results.sweep import DIFFERENCES_FILE, SUMMARY_FILE, Sweep
from circuiteval.results.tables import as_csv


def write_view(folder: Path, name: str, content: str | bytes) -> Path:
    """Write the file `name` below a run's or sweep's folder, or beside a user's file of that name. Return its path."""
    path = write_own(folder, name, content)
    if path != folder / name:
        warn(f"{folder / name} was written or changed by someone else, and stays as it is. The new one is {path.name}.")
    return path


def find_view(folder: Path, name: str) -> Path | None:
    """Return where `write_view` last put a file of this name, if that file is unchanged."""
    usual = folder / name
    digests = own_files(folder)
    places = [usual, *folder.glob(f"{usual.stem}.*{usual.suffix}")]
    own = [path for path in places if path.is_file() and file_digest(path) in digests[path.name]]
    return max(own, key=lambda path: path.stat().st_mtime, default=None)


def write_sweep_tables(sweep: Sweep, folder: Path) -> None:
    write_view(folder, SUMMARY_FILE, as_csv(sweep.to_frame()))
    if len(differences := sweep.differences_frame()):
        write_view(folder, DIFFERENCES_FILE, as_csv(differences))
