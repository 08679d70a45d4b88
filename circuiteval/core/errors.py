"""The errors that users are meant to read."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from circuiteval.core.messages import shown


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with 2."""


class TwoWordings(InputError):
    """An error whose remedy is spelled for the command line, with a second wording that `evaluate` raises."""

    def __init__(self, message: str, for_python: str = "") -> None:
        super().__init__(message)
        self.for_python = for_python


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that isn't among `known`. It suggests the nearest one."""
    options = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(options)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")


def raised(error: BaseException) -> str:
    """Describe an error from a user's function, as in `raised KeyError: 'gold' (in top1, line 3)`."""
    called = traceback.extract_tb(error.__traceback__)[1:2]
    where = "".join(f" (in {frame.name}, line {frame.lineno})" for frame in called)
    return f"raised {type(error).__name__}: {error}{where}"


def drop_frames(error: BaseException) -> None:
    """Turn the tracebacks of an error and of its causes into text, since their frames hold on to tensors."""
    if error.__traceback__ is None:
        return
    if not isinstance(error, InputError):
        error.add_note("It was raised here:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    error.__traceback__ = None
    for cause in filter(None, (error.__cause__, error.__context__)):
        drop_frames(cause)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file, a row or a key in front of the message of any `InputError` raised inside. None adds nothing."""
    try:
        yield
    except InputError as error:
        if place is None:
            raise
        raise InputError(f"{place}: {error}") from None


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
