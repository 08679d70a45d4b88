"""Refusing a wrong type in a call of the Python API."""

import os
from pathlib import Path

from circuiteval.core.errors import InputError
from circuiteval.core.messages import shown


def wrong_type(argument: str, wanted: str, value: object) -> InputError:
    # The repr of anything else, such as a model, may be slow or say nothing.
    plain = isinstance(value, str | bytes | int | float)
    found = "None" if value is None else f"{type(value).__name__} {shown(value)}" if plain else type(value).__name__
    return InputError(f"{argument} must be {wanted}, not {found}.")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and isinstance(text := os.fspath(value), str) and "\0" not in text


def as_path(argument: str, value: str | os.PathLike[str]) -> Path:
    if not is_path(value):
        raise wrong_type(argument, "a path, as a str or a Path", value)
    return Path(os.path.expanduser(value))
