"""The rows of a table in any format, under the names that its file gives them."""

import datetime
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, located, name_list, note, shown
from circuiteval.files.columns import DATE_CELL, NO_ALIASES, Row, column_name, column_names, is_absent, named_fields
from circuiteval.files.csv_text import find_header, rows_below, widest_row
from circuiteval.files.json_text import check_row_count, empty_file, parse_json_lines
from circuiteval.files.limits import MAX_FILE_BYTES, MAX_ROWS, MEGABYTE
from circuiteval.files.reading import holds_json, read_bytes, read_text, suffix_of
from circuiteval.files.workbook import sheets_of

PARQUET, WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")


@dataclass(frozen=True)
class Sought:
    """What tells a file's table from all else in it."""

    key: str  # the column that every header has
    aliases: Mapping[str, str]  # every known name of a column, to the one that it may stand for
    split: str | None = None  # the one that the user chose
    setting: str | None = None  # the key that chooses a split, where there is one
    listed_under: str = ""  # a name that a JSON file may give its rows, beside other lists


@dataclass(frozen=True)
class Records:
    rows: list[Row]
    beside: dict[str, Any] = field(default_factory=dict)  # a JSON file's other top-level fields
    is_text: bool = False  # whether its cells have lost their types, as in CSV
    is_split: bool = False  # whether it is the split that the user chose
    listed_under: str = ""


class NoHeader(InputError):
    def __init__(self, first_row: Sequence[str]) -> None:
        super().__init__(first_row)
        self.first_row = first_row


def read_records(path: Path | str, sought: Sought) -> Records:
    """Raises `NoHeader`, which doesn't name the file, if no row of a table names the key."""
    suffix = suffix_of(path)
    content: Any = read_bytes(path) if suffix in PARQUET + WORKBOOK else read_text(path)
    with located(path):
        if suffix in PARQUET:
            return Records(numbered(parquet_records(content)))
        if suffix in WORKBOOK:
            content = sheet_of(content, sought)
        elif holds_json(path, content):
            values = parse_json_lines(content)
            return records_in(values[0][1], sought) if len(values) == 1 else Records(_named(values))
        if not content.strip():
            raise empty_file()
        if header := find_header(content, [sought.key], sought.aliases):
            is_split = suffix in WORKBOOK and sought.split is not None
            return Records(rows_below(content, header, NO_ALIASES), is_text=True, is_split=is_split)
    raise NoHeader(widest_row(content))


def records_in(value: Any, sought: Sought) -> Records:
    """A list of rows, one row, a DataFrame, a Dataset, one of pandas' JSON forms, or a mapping that holds rows."""
    if not isinstance(value, Mapping):
        return Records(numbered(as_records(value)))
    lists = {str(name): each for name, each in value.items() if _lists_rows(each)}
    if own := [name for name in lists if column_name(name, NO_ALIASES) == sought.listed_under]:
        lists = {own[0]: lists[own[0]]}
    elif (frame := frame_records(value, sought.aliases)) is not None:
        return Records(numbered(frame))
    fields = named_fields(value, NO_ALIASES)
    if not lists or any(isinstance(fields[name], str) for name in fields if sought.aliases.get(name) == sought.key):
        return Records([(1, fields)])
    is_split = len(lists) > 1 or sought.split in lists
    name = chosen_split(lists, sought, "split") if is_split else next(iter(lists))
    beside = named_fields({key: each for key, each in value.items() if str(key) not in lists}, NO_ALIASES)
    return Records(numbered(as_records(lists[name])), beside, False, is_split, column_name(name, NO_ALIASES))


def as_records(table: Any) -> list[Any]:
    """The rows of a DataFrame, a Dataset or any other iterable."""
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
    """Whether it is a DataFrame or a Dataset."""
    return (hasattr(value, "iloc") and hasattr(value, "columns")) or (
        hasattr(value, "num_rows") and hasattr(value, "to_list")
    )


def plain_data(value: Any) -> Any:
    """Rows as the lists, dicts and scalars that JSON has."""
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
    """The rows of pandas' `split`, `table`, `columns` or `index` form, or of a mapping of equally long lists."""
    import pandas as pd

    parts = list(value.values())
    named = any(column_name(name, NO_ALIASES) in known for name in value)
    if value.keys() == {"schema", "data"} and _lists_rows(value["data"]):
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
    if named and are_columns and not all(map(_lists_rows, parts)):
        return as_records(pd.DataFrame({name: pd.Series(part, dtype=object) for name, part in value.items()}))
    return None


def parquet_records(data: bytes) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        check_row_count(file.metadata.num_rows)
        if sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)) > MAX_FILE_BYTES:
            raise InputError(f"Unpacked, it is larger than {MAX_FILE_BYTES // MEGABYTE} MB. Use a part of it.")
        unnamed = re.compile(r"__index_level_\d+__")
        return list(file.read([name for name in file.schema_arrow.names if not unnamed.fullmatch(name)]).to_pylist())
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise InputError("This isn't a readable Parquet file. Check that it was saved or fetched whole.") from None


def sheet_of(data: bytes, sought: Sought) -> str:
    """The CSV text of the sheet that was chosen, or else of the only one with a fitting header."""
    sheets = sheets_of(data)
    if not sheets:
        raise empty_file()
    if sought.split is not None:
        return sheets[chosen_split(sheets, sought, "sheet")]
    tables = [name for name, text in sheets.items() if find_header(text, [sought.key], sought.aliases)] or [*sheets]
    name = tables[0] if len(tables) == 1 else chosen_split(tables, sought, "sheet")
    if others := [other for other in sheets if other != name]:
        note(f"The workbook's sheet {shown(name)} was read, and not {name_list(others)}.")
    return sheets[name]


def chosen_split(names: Collection[str], sought: Sought, noun: str) -> str:
    if sought.split is not None and sought.split in names:
        return sought.split
    missing = "" if sought.split is None else f", and no {shown(sought.split)}"
    remedy = f"Choose one with {sought.setting}=NAME." if sought.setting else "Save one in a file of its own."
    raise InputError(f"It has the {noun}{'s' if len(names) > 1 else ''} {name_list(list(names))}{missing}. {remedy}")


def numbered(records: Sequence[Any], aliases: Mapping[str, str] = NO_ALIASES) -> list[Row]:
    return _named(list(enumerate(records, 1)), aliases)


def _named(values: Sequence[tuple[int, Any]], aliases: Mapping[str, str] = NO_ALIASES) -> list[Row]:
    check_row_count(len(values))
    rows = []
    for row, record in values:
        with located(f"Row {row}"):
            rows.append((row, named_fields(record, aliases)))
    return rows


def _lists_rows(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(record, Mapping) for record in value)
    return is_table(value)
