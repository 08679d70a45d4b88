"""The names of positions that both circuits and prompts know."""

import re
from collections.abc import Iterable

END = "END"
OTHER = "OTHER"
OTHER_THAN = re.compile(rf"{OTHER}\((.*)\)")  # `OTHER(S2/END)` is every token but those


def names_in(position: str) -> list[str]:
    """Return the names that an `OTHER(...)` leaves out. Any other position has none."""
    other = OTHER_THAN.fullmatch(position)
    return [name.strip() for name in other[1].split("/")] if other else []


def other_than(positions: Iterable[str]) -> str:
    """Return the name of all the tokens that are at none of these positions."""
    return f"{OTHER}({'/'.join(positions)})"


def position_label(position: str) -> str:
    """Return a position's name for a reader, to whom any `OTHER(...)` is just OTHER."""
    return OTHER if names_in(position) else position
