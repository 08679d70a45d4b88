"""Write files so that a reader, or a kill, never sees half of one.

A folder has a ledger of the files that circuiteval wrote. It replaces and moves those, and no others.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

from circuiteval.core import InputError, bytes_digest, file_digest

# A line for each file and version, added before the file is written, so that a kill leaves none unlisted.
LEDGER = ".circuiteval-files"


class Unwritable(InputError):
    """An output folder that is full, read-only or in use, or in which a file of the user's is in the way."""


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turn any failure to write inside into an `Unwritable` that names the folder."""
    try:
        yield
    except BrokenPipeError:  # That is the terminal's, and not the folder's.
        raise
    except OSError as error:
        raise Unwritable(
            f"Can't write in {folder}: {error.strerror or error}. Mend that, or choose another output folder."
        ) from error


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(as_bytes(content))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_own(folder: Path, name: str, content: str | bytes) -> Path:
    """Write `folder/name` and return its path. If someone else wrote or changed that file, write beside it."""
    data = as_bytes(content)
    known = own_files(folder)
    hashed = bytes_digest(data)
    for path in _places(folder / name):
        relative = path.relative_to(folder).as_posix()
        found = file_digest(path) if path.is_file() else None
        if found in (hashed, *known[relative]) or not (path.exists() or path.is_symlink()):
            break
    if hashed not in known[relative]:
        _add(folder, [(relative, hashed)])
    if found != hashed:
        write_atomically(path, data)
    return path


def replace_own(folder: Path, name: str, content: str | bytes) -> None:
    """Write a file that can't have another name. The caller has made sure that none of the user's is there."""
    data = as_bytes(content)
    if bytes_digest(data) not in own_files(folder)[name]:
        _add(folder, [(name, bytes_digest(data))])
    write_atomically(folder / name, data)


def own_files(folder: Path) -> defaultdict[str, set[str]]:
    """Return the hashes that each listed file had when it was written, by its path below the folder."""
    known = defaultdict(set)
    if (folder / LEDGER).is_file():
        for line in (folder / LEDGER).read_text(encoding="ascii", errors="replace").splitlines():
            hashed, _, name = line.partition(" ")
            if name:
                known[unquote(name)].add(hashed)
    return known


def unchanged(folder: Path) -> set[str]:
    """Return the listed files that are still as they were written."""
    # The folder may have come from someone else, whose list could name any path.
    listed = {name: hashes for name, hashes in own_files(folder).items() if is_inside(folder, name)}
    return {name for name, hashes in listed.items() if file_digest(folder / name) in hashes}


def is_inside(folder: Path, name: str) -> bool:
    """Tell whether `name` is a file below the folder, wherever links and `..` lead."""
    return (folder / name).is_file() and (folder / name).resolve() == folder.resolve() / name.lstrip("/")


def adopt(folder: Path, names: Iterable[str]) -> None:
    """Add files to the list that circuiteval wrote in some other way."""
    _add(folder, [(name, file_digest(folder / name)) for name in names if (folder / name).is_file()])


def _add(folder: Path, entries: list[tuple[str, str]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LEDGER).open("a", encoding="ascii") as ledger:
        # The break comes first, to end a line that a full disk cut short.
        ledger.writelines(f"\n{hashed} {quote(name)}" for name, hashed in entries)


def _places(path: Path) -> Iterable[Path]:
    yield path
    for number in count(1):
        yield path.with_stem(f"{path.stem}.circuiteval{number if number > 1 else ''}")
