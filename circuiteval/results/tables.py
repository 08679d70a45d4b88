"""The files beside `result.json`: tables as CSV that a spreadsheet can't mistake for formulas, and the resamples."""

import codecs
import re
from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from circuiteval.core import bytes_digest
from circuiteval.stats.replicates import Replicates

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


def table_hash(csv: bytes) -> str:
    """Return a hash that stays the same when git or an editor changes the line ends."""
    return bytes_digest(csv.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"").rstrip(b"\n"))


def read_table(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    # Unlike the C parser, this one keeps NULs, and tells a row that was cut short from one with empty cells.
    cells = pd.read_csv(path, header=None, dtype=object, keep_default_na=False, skip_blank_lines=False, engine="python")
    if cells.iloc[0].tolist() != list(types) or cells.isna().any(axis=None):
        raise ValueError(f"{path.name} doesn't have the columns {', '.join(types)}")
    rows = cells.iloc[1:].set_axis(list(types), axis=1).reset_index(drop=True)
    return pd.DataFrame({name: PARSERS[kind](rows[name]) for name, kind in types.items()})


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
