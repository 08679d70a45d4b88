"""The rows of a table in any format, under the names that its file gives them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, located, name_list, note, shown
from circuiteval.files.columns import NO_ALIASES, Row, column_name, named_fields
from circuiteval.files.csv_text import find_header, rows_below, widest_row
from circuiteval.files.frames import as_records, frame_records, lists_rows
from circuiteval.files.json_text import check_row_count, empty_file, parse_json_lines
from circuiteval.files.parquet import parquet_records
from circuiteval.files.reading import holds_json, read_bytes, read_text, suffix_of
from circuiteval.files.workbook import sheets_of

PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class TableSpec:
    """How to find the table in a file that may hold other things too."""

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
    """No row of a table names its key. The message says what the likeliest header has, and doesn't name the file."""


def read_records(path: Path | str, spec: TableSpec, encoding: str | None = None) -> Records:
    suffix = suffix_of(path)
    sheet = None
    content: Any = read_bytes(path) if suffix in PARQUET + WORKBOOK else read_text(path, encoding)
    with located(path):
        if suffix in PARQUET:
            return Records(numbered(parquet_records(content)))
        if suffix in WORKBOOK:
            sheet, content = sheet_of(content, spec)
        elif holds_json(path, content):
            values = parse_json_lines(content)
            return records_in(values[0][1], spec) if len(values) == 1 else Records(_named(values))
        if not content.strip():
            raise empty_file()
        if header := find_header(content, [spec.key], spec.aliases):
            is_split = sheet is not None and sheet == spec.split
            return Records(rows_below(content, header, NO_ALIASES), is_text=True, is_split=is_split)
    raise NoHeader(f"The first row has {name_list(widest_row(content))}.")


def records_in(value: Any, spec: TableSpec) -> Records:
    """Return the rows in a list, a single row, a DataFrame, a Dataset, or a mapping such as pandas' JSON."""
    if not isinstance(value, Mapping):
        return Records(numbered(as_records(value)))
    parts = list(value.values())
    lists = {str(name): each for name, each in value.items() if lists_rows(each)}
    if own := [name for name in lists if column_name(name, NO_ALIASES) == spec.listed_under]:
        lists = {own[0]: lists[own[0]]}
    elif (frame := frame_records(value, spec.aliases)) is not None:
        return Records(numbered(frame))
    elif len(parts) > 1 and all(isinstance(part, Mapping) and part.keys() == parts[0].keys() for part in parts):
        return Records(numbered(parts))  # rows under their ids
    fields = named_fields(value, NO_ALIASES)
    if not lists or any(isinstance(fields[name], str) for name in fields if spec.aliases.get(name) == spec.key):
        return Records([(1, fields)])
    is_split = len(lists) > 1 or spec.split in lists
    name = _chosen_split(lists, spec, "split") if is_split else next(iter(lists))
    beside = named_fields({key: each for key, each in value.items() if str(key) not in lists}, NO_ALIASES)
    return Records(numbered(as_records(lists[name])), beside, False, is_split, column_name(name, NO_ALIASES))


def sheet_of(data: bytes, spec: TableSpec) -> tuple[str, str]:
    """Return the name and the CSV text of the chosen sheet, or else of the only one with a fitting header."""
    sheets = sheets_of(data)
    if not sheets:
        raise empty_file()
    if spec.split is not None and spec.split in sheets:
        return spec.split, sheets[spec.split]
    tables = [name for name, text in sheets.items() if find_header(text, [spec.key], spec.aliases)] or [*sheets]
    name = tables[0] if len(tables) == 1 else _chosen_split(tables, spec, "sheet")
    if others := [other for other in sheets if other != name]:
        note(f"The workbook's sheet {shown(name)} was read, and not {name_list(others)}.")
    return name, sheets[name]


def _chosen_split(names: Collection[str], spec: TableSpec, noun: str) -> str:
    if spec.split is not None and spec.split in names:
        return spec.split
    missing = "" if spec.split is None else f", and no {shown(spec.split)}"
    remedy = f"Choose one with {spec.setting}=NAME." if spec.setting else "Save one in a file of its own."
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
