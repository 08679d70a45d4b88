"""The errors that users are meant to read."""

import difflib
import traceback
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with 2."""


class TwoWordings(InputError):
    """Its message spells a command line, so `evaluate` raises `for_python` in its place."""

    def __init__(self, message: str, for_python: str = "") -> None:
        super().__init__(message)
        self.for_python = for_python


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that isn't among `known`, with the nearest that is."""
    options = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(options)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")


def raised(error: BaseException) -> str:
    """Such as `raised KeyError: 'gold' (in top1, line 3)`, for an error that was caught around a user's function."""
    called = traceback.extract_tb(error.__traceback__)[1:2]
    where = "".join(f" (in {frame.name}, line {frame.lineno})" for frame in called)
    return f"raised {type(error).__name__}: {error}{where}"
