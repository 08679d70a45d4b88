"""The files beside `result.json`: tables as CSV that a spreadsheet can't mistake for formulas, and the resamples."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from circuiteval.core import bytes_digest
from circuiteval.stats.replicates import Replicates

LONGEST_CELL = 2**31 - 1  # the most that `csv` allows on every platform
# An apostrophe goes before text that a spreadsheet would run, and before an apostrophe, so it can be undone.
NEEDS_GUARD = re.compile(r"'|\s*[=+\-@]|[\t\r]")
PARSERS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "bool": lambda cells: cells.map({"True": True, "False": False, "": None}.__getitem__),
    "int": lambda cells: cells.astype("int64"),
    "float": lambda cells: cells.replace("", "nan").astype("float64"),
    "text": lambda cells: cells.str.removeprefix("'"),
}


def column_types(table: pd.DataFrame) -> dict[str, str]:
    """Return each column's type, which `read_table` needs to give the table back."""
    return {str(name): _type_of(column) for name, column in table.items()}


def as_csv(table: pd.DataFrame) -> str:
    types = column_types(table)
    guarded = table.assign(**{name: table[name].map(_guard) for name in types if types[name] == "text"})
    return guarded.to_csv(index=False, lineterminator="\r\n")


def table_hash(content: bytes) -> str:
    """Return a hash that stays the same when git or an editor changes the line ends."""
    return bytes_digest(content.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"").rstrip(b"\n"))


def read_table(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    # pandas' C parser drops NULs and can't tell a short row from empty cells, and its other one is slow.
    wrong_columns = ValueError(f"{path.name} doesn't have the columns {', '.join(types)}")
    cells: list[str] = []  # in one list, since millions of lists would keep the garbage collector busy
    with path.open(encoding="utf-8-sig", newline="") as file, _cells_of_any_length():
        rows = csv.reader(file, strict=True)
        if next(rows, None) != list(types):
            raise wrong_columns
        for row in rows:
            if len(row) != len(types):
                raise wrong_columns
            cells += row
    columns = {name: pd.Series(cells[place :: len(types)], dtype=object) for place, name in enumerate(types)}
    return pd.DataFrame({name: PARSERS[kind](columns[name]) for name, kind in types.items()})


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    earlier = csv.field_size_limit(LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(earlier)


def replicates_bytes(replicates: Mapping[str, Replicates]) -> bytes:
    """Return each estimate's resampled values as an `.npz` file. They stand in one array, which `lengths` divides."""
    every = list(replicates.values())
    buffer = BytesIO()
    np.savez(
        buffer,
        names=np.array([(name, each.rows, each.families) for name, each in replicates.items()]),
        lengths=np.array([(len(each.resampled), len(each.left_out)) for each in every]),
        values=np.concatenate([part for each in every for part in (each.resampled, each.left_out)]),
    )
    return buffer.getvalue()


def read_replicates(path: Path) -> dict[str, Replicates]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        names = stored["names"].tolist()
        parts = np.split(stored["values"], stored["lengths"].cumsum()[:-1])
    return {
        name: Replicates(rows, resampled, families, left_out)
        for (name, rows, families), resampled, left_out in zip(names, parts[::2], parts[1::2], strict=True)
    }


def _type_of(column: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return "bool"
    if kind == "integer" and not column.isna().any():
        return "int"
    return "float" if kind in ("integer", "floating", "mixed-integer-float") else "text"


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and NEEDS_GUARD.match(cell) else cell
