"""Tables that are held in Python, or that pandas wrote as JSON, as lists of rows."""

import datetime
from collections.abc import Collection, Iterable, Mapping, Sized
from itertools import islice
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.columns import DATE_CELL, NO_ALIASES, column_name, column_names, is_absent
from circuiteval.files.json_text import check_row_count
from circuiteval.files.limits import MAX_ROWS


def as_records(table: Any) -> list[Any]:
    """Return the rows of a DataFrame, a Dataset or any other iterable."""
    if isinstance(table, str | bytes) or not isinstance(table, Iterable):
        raise InputError(f"Expected a list of rows, but found {shown(table)}.")
    rows: Any = table
    check_row_count(len(rows) if isinstance(table, Sized) else 0)
    if is_table(rows) and hasattr(rows, "iloc"):
        rows = rows.reset_index() if any(name and name not in rows for name in rows.index.names) else rows
        column_names(rows.columns, NO_ALIASES)  # of two columns with one name, pandas would keep the last
        return list(rows.to_dict("records"))
    return list(rows.to_list() if is_table(rows) else islice(rows, MAX_ROWS + 1))


def is_table(value: Any) -> bool:
    """Tell whether a value is a DataFrame or a Dataset."""
    is_frame = hasattr(value, "iloc") and hasattr(value, "columns")
    return is_frame or (hasattr(value, "num_rows") and hasattr(value, "to_list"))


def plain_data(value: Any) -> Any:
    """Convert rows to the lists, dicts and scalars that JSON has."""
    if isinstance(value, Mapping):
        return {str(name): plain_data(each) for name, each in value.items()}
    if hasattr(value, "tolist"):
        return plain_data(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [plain_data(each) for each in as_records(value)]
    if not isinstance(value, str) and is_absent(value):
        return None
    if isinstance(value, datetime.date):
        return DATE_CELL
    if not isinstance(value, str | int | float):
        raise InputError(f"A row holds {shown(value)}, which is neither text nor a number. Leave that field out.")
    return value


def frame_records(value: Mapping[Any, Any], known: Collection[str]) -> list[Any] | None:
    """Return the rows of one of pandas' JSON forms, or of a mapping of equally long lists, and otherwise None."""
    import pandas as pd

    parts = list(value.values())
    named = any(column_name(name, NO_ALIASES) in known for name in value)
    if value.keys() == {"schema", "data"} and lists_rows(value["data"]):
        return list(value["data"])
    if value.keys() - {"index"} == {"columns", "data"} and all(isinstance(part, list) for part in parts):
        if any(not isinstance(row, list) or len(row) != len(value["columns"]) for row in value["data"]):
            raise InputError("A row of `data` doesn't have a value for each of `columns`. Save the table again.")
        return as_records(pd.DataFrame(value["data"], columns=list(map(str, value["columns"])), dtype=object))
    if parts and all(isinstance(part, Mapping) for part in parts):
        if not named and any(column_name(name, NO_ALIASES) in known for name in parts[0]):
            return parts
        by_row = named or all(str(label).isdecimal() for label in parts[0])
        if by_row and all(part.keys() == parts[0].keys() for part in parts):
            return as_records(pd.DataFrame(value, index=list(parts[0]), dtype=object))
    are_columns = all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts)
    if named and are_columns and not all(map(lists_rows, parts)):
        return as_records(pd.DataFrame({name: pd.Series(part, dtype=object) for name, part in value.items()}))
    return None


def lists_rows(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(record, Mapping) for record in value)
    return is_table(value)
