"""The names of a table's columns, however they were typed."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from numbers import Real
from types import MappingProxyType
from typing import Any

from circuiteval.core import InputError, shown

Row = tuple[int, dict[str, Any]]  # where it stands in its file, and its fields

NO_ALIASES: Mapping[str, str] = MappingProxyType({})
DATE_CELL = "#DATE!"  # stands for a date, whose text as it was typed is lost
# What a spreadsheet leaves in a cell that it took for a formula, or for a date.
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|ERROR!|N/A|DATE!)")


def describe_cell_error(error: str) -> str:
    """Say what a cell with a spreadsheet's error holds, and what to do about it."""
    what = "a date" if error.strip() == DATE_CELL else f"the spreadsheet error {error.strip()}"
    return f"{what}. Format the cell as text, and type it again."


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Normalise a name, so that ` Wrong-Answer ` and `WrongAnswer` both become `wrong_answer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[\s_-]+", "_", words).lower()


def column_name(name: object, aliases: Mapping[str, str]) -> str:
    plain = plain_name(str(name))
    # pandas gives this name to a column that had none.
    return "" if plain.startswith("unnamed:") else aliases.get(plain, plain)


def column_names(header: Iterable[object], aliases: Mapping[str, str]) -> list[str]:
    typed: dict[str, object] = {}
    names = []
    for cell in header:
        name = column_name(cell, aliases)
        if name and name in typed:
            raise InputError(f"{shown(typed[name])} and {shown(cell)} both give {shown(name)}. Keep one.")
        typed[name] = cell
        names.append(name)
    return names


def named_fields(record: object, aliases: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise InputError(f"Expected a mapping of field names to values, but found {shown(record)}.")
    names = column_names(record, aliases)
    return {name: value for name, value in zip(names, record.values(), strict=True) if name}


def is_absent(value: object) -> bool:
    """Tell whether a value is an empty cell, null, or a DataFrame's NaN or NA. The text "NA" is a value."""
    if isinstance(value, str):
        return not value
    return value is None or (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"


def as_whole(value: object) -> int | None:
    """Return the whole number that 13, 13.0 or 1.3E+01 stands for, or None. 13.000 may be thousands, so gives None."""
    text = str(value).strip() if isinstance(value, str | Real) else ""
    if re.fullmatch(r"-?[0-9]{1,9}(\.00?)?|[0-9](\.[0-9]+)?[eE]\+0?[0-9]", text) and float(text).is_integer():
        return int(float(text))
    return None


def look_alike_notes(what: str, labels: Iterable[str]) -> tuple[str, ...]:
    """Return a caveat if two labels differ only in case, Unicode form or a closing full stop."""
    seen: dict[str, str] = {}
    for label in sorted(set(labels)):
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(". "), label)
        if first != label:
            return (f"The {what} {shown(first)} and {shown(label)} look alike, but count as two.",)
    return ()
