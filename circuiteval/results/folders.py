"""An output folder: one run at a time writes in it, and an earlier run's files are moved away first."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from circuiteval.core import InputError, listed
from circuiteval.files.writing import LEDGER, Unwritable, adopt, is_inside, own_files, unchanged, writing_in
from circuiteval.results.store import REPLACED, REPLICATES_FILE, RESULT_FILE, load_result, read_record, result_files

LOCK = ".circuiteval-lock"
HYDRA_FILES = ("multirun.yaml", ".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml")


@contextmanager
def locked(folder: Path | None) -> Iterator[None]:
    """Make the folder and hold its lock, or refuse one that is in use. A killed run leaves no lock."""
    if folder is None:
        yield
        return
    with writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder.resolve() / LOCK, timeout=0).acquire()
        except Timeout:
            raise Unwritable(f"Another run is writing in {folder}. Wait for it, or choose another folder.") from None
    with held:
        yield


def move_earlier_run(folder: Path, inputs: Collection[Path] = (), emits: Sequence[str] = ()) -> str | None:
    """Move what an earlier run wrote to `replaced/N`, and return a sentence that says so.

    The new run reads `inputs`, which stay, and writes `emits` beside its result. If it would write over an input or
    a file of the user's, it is refused before anything moves.
    """
    earlier = _written_in(folder)
    for name in (RESULT_FILE, REPLICATES_FILE, *emits):
        path = folder / name
        if path.resolve() in inputs:
            raise Unwritable(f"This run reads {path}, and would write over it. Choose another output folder.")
        if os.path.lexists(path) and name not in earlier:
            raise Unwritable(
                f"This run would write over {path}, which circuiteval didn't write or which has been changed. "
                "Move that file, or choose another output folder."
            )
    return _move(folder, {folder: earlier}, inputs)


def move_earlier_sweep(folder: Path, inputs: Collection[Path] = ()) -> str | None:
    """Move an earlier sweep's summary and all its jobs to `replaced/N`, and return a sentence that says so."""
    jobs = [file.parent for file in result_files(folder) if _is_job_of(folder, file)]
    for job in set(jobs) - {folder}:
        # A cluster's jobs outlive a launcher that was killed.
        with locked(job):
            pass
    with writing_in(folder):
        earlier = {each: _written_in(each) for each in (folder, *jobs)}
        for each, names in earlier.items():
            names.update(name for name in HYDRA_FILES if (names or jobs) and is_inside(each, name))
        return _move(folder, earlier, inputs)


def _written_in(folder: Path) -> set[str]:
    """Return the names of an earlier run's files.

    A result goes as a whole, even if it is damaged. Any other file is the user's once they have changed it.
    """
    names = unchanged(folder)
    if RESULT_FILE in own_files(folder):
        names |= {RESULT_FILE, REPLICATES_FILE}
    with suppress(InputError):
        _, tables = read_record(folder / RESULT_FILE)
        names |= {RESULT_FILE, REPLICATES_FILE, *(table.file for table in tables.values())}
    return {name for name in names if is_inside(folder, name)}


def _is_job_of(folder: Path, file: Path) -> bool:
    """Tell whether a result is a job of this folder's sweep, and not a single run or a job of a sweep further down."""
    between = [folder / parent for parent in file.relative_to(folder).parents][1:-1]
    if any((each / mark).exists() for each in between for mark in (LOCK, "multirun.yaml")):
        return False
    try:
        return bool(load_result(file, tables=False).setup.job.sweep)
    except InputError:
        return RESULT_FILE in own_files(file.parent)


def _move(folder: Path, earlier: Mapping[Path, set[str]], inputs: Collection[Path]) -> str | None:
    """Move the files of each folder in `earlier`. One that the new run reads is copied, and stays."""
    files = [each / name for each in earlier for name in sorted(earlier[each])]
    if not files:
        return None
    if any(file.name == RESULT_FILE and {folder.resolve(), file.parent.resolve()} & set(inputs) for file in files):
        raise Unwritable(f"This run reads the results in {folder}, and would replace them. Choose another folder.")
    taken = [int(each.name) for each in (folder / REPLACED).glob("*") if each.name.isdecimal()]
    destination = folder / REPLACED / str(max(taken, default=0) + 1)
    destination.mkdir(parents=True)
    kept = [file for file in files if file.resolve() in inputs]
    for file in files:
        target = destination / file.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy2 if file in kept else shutil.move)(file, target)
    for each in earlier:
        if (each / LEDGER).is_file():
            (destination / each.relative_to(folder)).mkdir(parents=True, exist_ok=True)
            shutil.move(each / LEDGER, destination / each.relative_to(folder) / LEDGER)
        if own := [file.relative_to(each).as_posix() for file in kept if each in file.parents]:
            adopt(each, own)
        if each != folder:
            (each / LOCK).unlink(missing_ok=True)
    for each in sorted({parent for file in files for parent in file.parents if folder in parent.parents}, reverse=True):
        if not any(each.iterdir()):
            each.rmdir()
    moved = [file.relative_to(folder).parts for file in files if file not in kept]
    names = list(dict.fromkeys(first + ("/" if rest else "") for first, *rest in moved))
    stays = "".join(f" {file} stays, since this run reads it." for file in kept)
    return f"Moved what an earlier run wrote to {destination}: {listed(names)}.{stays}"
