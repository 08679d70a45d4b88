"""Tables as CSV files that a spreadsheet can't mistake for formulas."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from circuiteval.files.atomic import write_atomically

# An apostrophe goes before text that a spreadsheet would run, and before an apostrophe, so it can be undone.
NEEDS_GUARD = re.compile(r"'|\s*[=+\-@]|[\t\r]")


def write_table(path: Path, table: pd.DataFrame) -> dict[str, str]:
    """Writes the table, and returns the type of each column for `read_table`."""
    types = {str(name): _type_of(column) for name, column in table.items()}
    guarded = table.assign(**{name: table[name].map(_guard) for name in types if types[name] == "text"})
    write_atomically(path, guarded.to_csv(index=False, lineterminator="\r\n"))
    return types


def read_table(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    if header != list(types) or any(len(row) != len(header) for row in rows):
        raise ValueError(f"{path.name} doesn't have the columns {', '.join(types)}")
    return pd.DataFrame({name: _column([row[i] for row in rows], types[name]) for i, name in enumerate(header)})


def _type_of(column: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return "bool"
    if kind == "integer" and not column.isna().any():
        return "int"
    return "float" if kind in ("integer", "floating", "mixed-integer-float") else "text"


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and NEEDS_GUARD.match(cell) else cell


def _column(cells: list[str], kind: str) -> pd.Series:
    if kind == "bool":
        return pd.Series([{"True": True, "False": False, "": None}[cell] for cell in cells])
    if kind == "int":
        return pd.Series([int(cell) for cell in cells], dtype="int64")
    if kind == "float":
        return pd.Series([float(cell or "nan") for cell in cells], dtype="float64")
    return pd.Series([cell.removeprefix("'") for cell in cells], dtype=object)
