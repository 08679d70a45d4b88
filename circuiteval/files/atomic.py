"""Writing a file so that a reader, or a kill, never sees half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from circuiteval.core import InputError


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
