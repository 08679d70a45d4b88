"""Pieces of messages that stay short and printable whatever the input."""

import re
from collections.abc import Sequence

SHOWN_CHARACTERS = 40
SHOWN_ROWS = 5
SHOWN_NAMES = 20
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spell out the control characters, which could move a cursor or reorder a line. Line breaks stay."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shown(value: object) -> str:
    """Return a value's `repr`, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"


def quoted(text: object) -> str:
    """Put a user's text in quotes for a sentence. `repr` would double its backslashes."""
    return "“{}”".format(str(text).replace("\n", "\\n"))


def counted(n: int, noun: str) -> str:
    """Put a number before a noun, as in `1 head` or `26 heads`."""
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    """Join words as a sentence does, as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def name_list(names: Sequence[object]) -> str:
    """List names in quotes, as in `'a' and 'b'`. Past twenty, the rest are only counted."""
    more = [f"{len(names) - SHOWN_NAMES:,} more"] if len(names) > SHOWN_NAMES else []
    return listed([*map(shown, names[:SHOWN_NAMES]), *more])


def row_list(rows: Sequence[int]) -> str:
    """List row numbers, as in `row 3`, `rows 3, 8` or `rows 1, 2, 3, 4, 5 and 20 more`."""
    first = ", ".join(map(str, rows[:SHOWN_ROWS]))
    more = f" and {len(rows) - SHOWN_ROWS} more" if len(rows) > SHOWN_ROWS else ""
    return f"rows {first}{more}" if len(rows) > 1 else f"row {first}"
