"""The one reader of prompts, facts, questions and phrases. Every field that it leaves unread is named in a note."""

import unicodedata
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from circuiteval.core import InputError, Schema, listed, located, name_list, note_method, shown, unknown
from circuiteval.core.schema import UserData
from circuiteval.files.cells import FieldPath, entry_rows, leaves, read_field, unpacked
from circuiteval.files.column_checks import check_columns, how_to_map
from circuiteval.files.columns import Row, column_name, is_absent, named_fields, plain_name
from circuiteval.files.layouts import Columns, Fields, Layout, Paths, TableKind, as_list, choose_layout
from circuiteval.files.records import NoHeader, Records, TableSpec, read_records, records_in

ROW_LABELS = {"id", "index", "row"}
SPLIT = "split"
EVERY_SPLIT = "all"
USUAL_SPLITS = {"train", "training", "test", "dev", "val", "valid", "validation"}


def _name(value: Any) -> Any:
    """Turn a whole number into text, since a field or a split may be called 0."""
    if isinstance(value, list):
        return [_name(each) for each in value]
    return str(value) if type(value) is int else value


def _columns(value: Any) -> Any:
    if isinstance(value, str):  # a shell takes unquoted braces apart
        raise ValueError("it should be a mapping like {prompt:text,answer:gold}. Put the whole override in quotes")
    return {key: _name(each) for key, each in value.items()} if isinstance(value, Mapping) else value


class TableSettings(Schema):
    columns: Annotated[UserData[dict[str, str | list[str] | None] | None], BeforeValidator(_columns)] = None
    split: Annotated[UserData[str | None], BeforeValidator(_name)] = None
    encoding: str | None = None  # of a file that isn't Unicode


AS_IT_IS = TableSettings()


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # at least one. A field that isn't read keeps its own name
    notes: tuple[str, ...]
    unread: Sequence[str]
    mapped: Paths  # the columns that weren't read under their own names
    is_text: bool
    given: list[dict[str, Any]]  # each row's fields, before any was mapped
    layout: Layout | None


def read_table(source: Any, kind: TableKind, settings: TableSettings = AS_IT_IS) -> Table:
    """Read a table from a path, or from rows that are held in Python."""
    records = records_of(source, kind, settings)
    with located(file_of(source)):
        return table_of(records, kind, settings)


def file_of(source: Any) -> Path | str | None:
    return source if isinstance(source, str | Path) else None


def records_of(source: Any, kind: TableKind, settings: TableSettings) -> Records:
    """Read the rows of a path, or take those that are held in Python, before any column is mapped."""
    own = own_columns(kind, settings)
    aliases = dict(kind.aliases)
    for columns in (*(layout.columns for layout in kind.layouts), own):
        for column, paths in columns.items():
            for name in (plain_name(text) for path in as_list(paths) for text in (path, path.partition(".")[0])):
                aliases[name] = column if column == kind.key else aliases.get(name, name)
    spec = TableSpec(kind.key, aliases, settings.split, kind.settings and f"{kind.settings}.split", kind.noun)
    if file_of(source) is None:
        return records_in(source, spec)
    try:
        return read_records(source, spec, settings.encoding)
    except NoHeader as error:
        name = next(iter(as_list(own.get(kind.key))), kind.key)
        remedy = f"Add a header{how_to_map(kind, own, {kind.key: 'FIELD'})}."
        raise InputError(f"{source}: No header row names the column {shown(name)}. {error} {remedy}") from None


def table_of(records: Records, kind: TableKind, settings: TableSettings, also_read: Collection[str] = ()) -> Table:
    """Map the rows' fields to our columns. `also_read` are the fields beside the rows that the caller reads."""
    columns = own_columns(kind, settings)
    rows, split_by = _rows_of_split(records, kind, settings)
    rows = _one_key_each(rows, kind, columns)
    every = Fields(rows, records.beside)
    layout, paths = choose_layout(every, kind, columns)
    check_columns(every, kind, columns, paths)
    own = every.under_own_names(kind, paths)
    used = [path for each in paths.values() for path in each]
    # A column that another can stand for is left to the caller.
    required = [column for column in kind.required if column not in kind.covered_by(kind.instead)]
    made = []
    for row, fields in rows:
        with located(f"Row {row}"):
            named = named_fields({name: value for name, value in fields.items() if name in own}, kind.aliases)
            made.append((row, named | _mapped(ChainMap(fields, records.beside), paths, used)))
            if empty := [column for column in required if is_absent(made[-1][1].get(column))]:
                raise InputError(f"The field {empty[0]!r} is missing or empty. Fill it in, or remove the row.")
    read = {name for name in own if kind.reads(column_name(name, kind.aliases))} | ROW_LABELS
    read |= {split_by} if split_by else set()
    unread = _unread((fields for _, fields in rows), used, read) + _unread([records.beside], used, also_read)
    if layout:
        given = [f"{column} from {' and '.join(map('.'.join, each))}" for column, each in paths.items() if each]
        note_method(f"The {kind.noun} were read in the layout of {layout.name}: {listed(given)}.")
    notes = (f"These fields of the {kind.noun} weren't read: {name_list(unread)}.",) if unread else ()
    return Table(made, notes, unread, paths, records.is_text, [fields for _, fields in rows], layout)


def own_columns(kind: TableKind, settings: TableSettings) -> dict[str, Any]:
    """Return the user's mapping, under our names for the columns."""
    columns = named_fields(settings.columns or {}, kind.aliases)
    for column in columns:
        if not kind.reads(column) and column not in kind.instead:
            raise unknown(f"key of {kind.settings}.columns", column[:40], {*kind.columns, *kind.instead})
    return columns


def _rows_of_split(records: Records, kind: TableKind, settings: TableSettings) -> tuple[list[Row], str | None]:
    """Return the chosen rows that aren't empty, and the column that names each row's split, if there is one."""
    rows = [(row, fields) for row, fields in records.rows if not all(map(is_absent, fields.values()))]
    if not rows:
        raise InputError("There are no rows. Add some.")
    column = _split_column(rows, kind) if kind.settings else None
    splits = [_split_name(fields.get(column or "")) for _, fields in rows]
    names = list(dict.fromkeys(filter(None, splits)))
    setting = f"{kind.settings}.split"
    chosen = None if settings.split is None or records.is_split else _split_name(settings.split)
    if chosen is None and len(names) < 2:
        return rows, column
    if not names:
        raise InputError(f"It has no splits for {setting} to choose from. Leave that out.")
    if chosen not in (*names, EVERY_SPLIT):
        missing = "" if chosen is None else f", and no {shown(settings.split)}"
        remedy = f"Choose one with {setting}=NAME, or pool them with {setting}={EVERY_SPLIT}."
        remedy = "Keep one, or remove the field." if records.is_split else remedy
        raise InputError(f"The field {shown(column)} has the splits {name_list(names)}{missing}. {remedy}")
    taken = [chosen] if chosen in names else names
    kept = [row for row, split in zip(rows, splits, strict=True) if split == chosen or chosen not in names]
    note_method(f"Of the {len(rows):,} rows of {kind.noun}, we took the {len(kept):,} of {name_list(taken)}.")
    return kept, column


def _split_column(rows: Sequence[Row], kind: TableKind) -> str | None:
    """Find the field `split`, or else one that holds nothing but names such as train and test."""
    if any(SPLIT in fields for _, fields in rows):
        return SPLIT
    usual = (name for name in rows[0][1] if all(_split_name(each.get(name)) in USUAL_SPLITS for _, each in rows))
    return next((name for name in usual if name not in kind.aliases), None)


def _split_name(value: Any) -> str:
    return "" if is_absent(value) else unicodedata.normalize("NFKC", str(value)).strip(". \t").casefold()


def _one_key_each(rows: list[Row], kind: TableKind, own: Columns) -> list[Row]:
    """Split up the rows that hold a list of entries, each with its own key."""
    fields = Fields(rows, {})
    known = [layout.columns for layout in kind.layouts] if fields.lacking(kind, {}, [kind.key]) else []
    for columns in [own] if kind.key in own else known:
        for path in fields.paths(columns).get(kind.key, ()):
            if made := entry_rows(rows, path):
                note_method(f"Each entry of {path[0]} in the {kind.noun} was a row: {len(made):,} in all.")
                return made
    return rows


def _mapped(fields: Mapping[str, Any], paths: Paths, used: Sequence[FieldPath]) -> dict[str, Any]:
    values = {}
    for column, each in paths.items():
        found = [read_field(fields, path, used) for path in each]
        if len(found) == 1:
            values[column] = found[0]
        elif found:
            parts = [unpacked(column, value) for value in found if not is_absent(value)]
            values[column] = [entry for part in parts for entry in (part if isinstance(part, list) else [part])]
    return values


def _unread(rows: Iterable[Mapping[str, Any]], used: Sequence[FieldPath], read: Collection[str]) -> list[str]:
    """Name the fields that nothing read. A field is named whole, unless a part of it was read."""
    numbering = {(path[-1],) for path in used if len(path) > 1}  # such as answerKey in choices.answerKey
    names: dict[str, None] = {}
    for path in dict.fromkeys(path for fields in rows for path in leaves(fields)):
        if path[0] in read or path in numbering or any(path[: len(each)] == each[: len(path)] for each in used):
            continue
        depth = next(depth for depth in range(1, len(path) + 1) if all(each[:depth] != path[:depth] for each in used))
        names[".".join(path[:depth])] = None
    return list(names)
