"""Which files of a folder circuiteval wrote. It replaces and moves those, and no others."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

from circuiteval.core import bytes_digest, file_digest
from circuiteval.files.atomic import as_bytes, write_atomically

# A line for each file and version, added before the file is written, so that a kill leaves none unlisted.
LEDGER = ".circuiteval-files"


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
