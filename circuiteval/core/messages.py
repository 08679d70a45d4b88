"""Pieces of messages that stay short whatever the input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from circuiteval.core.errors import InputError

SHOWN_CHARACTERS = 40
SHOWN_ROWS = 5


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"


def counted(n: int, noun: str) -> str:
    """Such as `1 head` or `26 heads`."""
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def row_list(rows: Sequence[int]) -> str:
    """`row 3`, `rows 3, 8`, or `rows 1, 2, 3, 4, 5 and 20 more`."""
    first = ", ".join(map(str, rows[:SHOWN_ROWS]))
    more = f" and {len(rows) - SHOWN_ROWS} more" if len(rows) > SHOWN_ROWS else ""
    return f"rows {first}{more}" if len(rows) > 1 else f"row {first}"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file, a row or a key in front of the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
