"""An output folder: one run at a time writes in it, and an earlier run's files are set aside first."""

import os
import shutil
from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from circuiteval.core import InputError, listed
from circuiteval.files.atomic import Unwritable, writing_in
from circuiteval.files.own_files import LEDGER, adopt, is_inside, own_files, unchanged
from circuiteval.results.replicates_file import REPLICATES_FILE
from circuiteval.results.store import REPLACED, RESULT_FILE, TRACEBACK_FILE, load_result, result_files, table_files

LOCK = ".circuiteval-lock"
HYDRA_FILES = ("multirun.yaml", ".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml")
PAGES = {"report.html": ("summary.csv", "compare.csv"), "compare.html": ("compare.csv",)}  # with a sweep's tables
SIGNATURE = b'<p class="brand">circuiteval</p>'

Emitted = Mapping[str, Sequence[str]]  # the files that each protocol writes beside its result


@contextmanager
def locked(folder: Path | None) -> Iterator[None]:
    """Makes the folder, and refuses one that is in use. The system lifts the lock of a run that is killed."""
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


def set_aside(folder: Path, emitted: Emitted, inputs: Collection[Path] = (), emits: Sequence[str] = ()) -> str | None:
    """Moves what an earlier run wrote to `replaced/N`, and returns a sentence that says so.

    The new run reads `inputs`, which stay, and writes `emits` beside its result. If it would write over an input or
    a file of the user's, it is refused before anything moves.
    """
    earlier = _written_in(folder, emitted)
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


def set_aside_sweep(folder: Path, emitted: Emitted, inputs: Collection[Path] = ()) -> str | None:
    """The same before a sweep, for an earlier sweep's summary and all its jobs."""
    jobs = [file.parent for file in result_files(folder) if _is_job_of(folder, file)]
    for job in set(jobs) - {folder}:
        # A cluster's jobs outlive a launcher that was killed.
        with locked(job):
            pass
    with writing_in(folder):
        earlier = {each: _written_in(each, emitted) for each in (folder, *jobs)}
        for each, names in earlier.items():
            names.update(name for name in HYDRA_FILES if names and is_inside(each, name))
        return _move(folder, earlier, inputs)


def adopt_earlier_release(folder: Path) -> None:
    """The first release kept no list of its files. Its page is signed, and holds a copy of each figure."""
    if (folder / LEDGER).exists():
        return
    for name, tables in PAGES.items():
        if (folder / name).is_file() and SIGNATURE in (page := (folder / name).read_bytes()):
            figures = [file for file in folder.glob("figures/*.svg") if b64encode(file.read_bytes()) in page]
            beside = () if (folder / RESULT_FILE).exists() else tables
            adopt(folder, [name, *beside, *(f"figures/{file.name}" for file in figures)])


def _written_in(folder: Path, emitted: Emitted) -> set[str]:
    """A result goes as a whole, even if it is damaged. Any other file is the user's once they have changed it."""
    adopt_earlier_release(folder)
    is_listed = RESULT_FILE in own_files(folder)
    names = unchanged(folder) | ({RESULT_FILE, REPLICATES_FILE} if is_listed else set())
    with suppress(InputError):
        result = load_result(folder, tables=False)
        names |= {RESULT_FILE, REPLICATES_FILE, *table_files(folder)}
        if not is_listed:
            names |= {file for protocol in result.protocols for file in emitted.get(protocol, ())}
            names |= {TRACEBACK_FILE} if result.status == "error" else set()
    return {name for name in names if is_inside(folder, name)}


def _is_job_of(folder: Path, file: Path) -> bool:
    """A single run that lies below the folder is none, and nor is a job of a sweep that does."""
    between = [folder / parent for parent in file.relative_to(folder).parents][1:-1]
    if any((each / mark).exists() for each in between for mark in (LOCK, "multirun.yaml")):
        return False
    try:
        return bool(load_result(file, tables=False).provenance.get("sweep"))
    except InputError:
        return RESULT_FILE in own_files(file.parent)


def _move(folder: Path, earlier: Mapping[Path, set[str]], inputs: Collection[Path]) -> str | None:
    files = [each / name for each, names in earlier.items() for name in sorted(names)]
    if not files:
        return None
    if any(file.name == RESULT_FILE and {folder.resolve(), file.parent.resolve()} & set(inputs) for file in files):
        raise Unwritable(f"This run reads the results in {folder}, and would replace them. Choose another folder.")
    taken = [int(each.name) for each in (folder / REPLACED).glob("*") if each.name.isdecimal()]
    home = folder / REPLACED / str(max(taken, default=0) + 1)
    home.mkdir(parents=True)
    kept = [file for file in files if file.resolve() in inputs]
    for file in files:
        target = home / file.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy2 if file in kept else shutil.move)(file, target)
    for each in earlier:
        if (each / LEDGER).is_file():
            (home / each.relative_to(folder)).mkdir(parents=True, exist_ok=True)
            shutil.move(each / LEDGER, home / each.relative_to(folder) / LEDGER)
        if own := [file.relative_to(each).as_posix() for file in kept if each in file.parents]:
            adopt(each, own)
        if each != folder:
            (each / LOCK).unlink(missing_ok=True)
    _remove_emptied(folder, files)
    return _said(folder, home, [file for file in files if file not in kept], kept)


def _remove_emptied(folder: Path, moved: Sequence[Path]) -> None:
    below = {parent for file in moved for parent in file.parents if folder in parent.parents}
    for each in sorted(below, reverse=True):
        if not any(each.iterdir()):
            each.rmdir()


def _said(folder: Path, home: Path, moved: Sequence[Path], kept: Sequence[Path]) -> str:
    parts = [file.relative_to(folder).parts for file in moved]
    names = dict.fromkeys(first + ("/" if rest else "") for first, *rest in parts)
    stays = "".join(f" {file} stays, since this run reads it." for file in kept)
    return f"Moved what an earlier run wrote to {home}: {listed(list(names))}.{stays}"
