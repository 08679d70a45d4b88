"""The errors that users are meant to read."""

import difflib
import traceback
from collections.abc import Iterable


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
