"""Which of a file's fields give which of our columns.

1. The user's `columns` come first. A column that they don't map is read under its own names.
2. If that leaves a wanted column without a field, the first known layout that gives all the wanted ones is added.
3. If a required column is still missing, the refusal lists the fields, and shows the mapping to type.
"""

import re
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circuiteval.core import InputError, listed, located, name_list, shown
from circuiteval.files.columns import Row, column_name
from circuiteval.files.field_paths import FieldPath, leaves, parse_path, read_field

Columns = Mapping[str, str | Sequence[str] | None]  # to a path, to several whose values are joined, or to nothing
Paths = dict[str, list[FieldPath]]


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Columns
    pattern: str = ""  # what some cell must hold, where the names alone don't tell


@dataclass(frozen=True)
class TableKind:
    noun: str  # what its rows are
    columns: Mapping[str, Sequence[str]]  # each with its other names. Every header has the first
    required: Sequence[str]
    settings: str | None = None  # the group whose keys `columns` and `split` are, where it has them
    wanted: Sequence[str] = ()  # not required, but a known layout is looked for if one is missing
    layouts: Sequence[Layout] = ()
    instead: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a column, and those whose place it takes
    family: str = "(?!)"  # a pattern for the names of any number of further columns

    @property
    def key(self) -> str:
        return next(iter(self.columns))

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {alias: column for column, aliases in self.columns.items() for alias in (column, *aliases)}

    def reads(self, column: str) -> bool:
        return column in self.columns or bool(re.fullmatch(self.family, column))

    def covered_by(self, columns: Collection[str]) -> set[str]:
        """The columns that these give, or take the place of."""
        return {*columns, *(other for column in columns for other in self.instead.get(column, ()))}

    def displaced_by(self, columns: Collection[str]) -> set[str]:
        covered = self.covered_by(columns)
        return covered | {column for column, others in self.instead.items() if covered.intersection(others)}


class Fields:
    """What a table has: its rows' fields, and those that stand beside its rows."""

    def __init__(self, rows: Sequence[Row], beside: dict[str, Any]) -> None:
        self.rows, self.beside = rows, beside
        self.names = dict.fromkeys(name for _, fields in rows for name in fields)

    def paths(self, columns: Columns) -> Paths:
        names = {*self.names, *self.beside}
        return {column: [parse_path(text, names) for text in as_list(to)] for column, to in columns.items()}

    def has(self, path: FieldPath) -> bool:
        for row, fields in self.rows if path[0] in self.names or path[0] in self.beside else ():
            with located(f"Row {row}"):
                if len(path) == 1 or read_field(ChainMap(fields, self.beside), path) is not None:
                    return True
        return False

    def under_own_names(self, kind: TableKind, paths: Paths) -> set[str]:
        """The fields that no path reads, and whose column no path gives."""
        roots, displaced = {path[0] for each in paths.values() for path in each}, kind.displaced_by(paths)
        return {name for name in self.names if name not in roots and column_name(name, kind.aliases) not in displaced}

    def lacking(self, kind: TableKind, paths: Paths, columns: Sequence[str]) -> list[str]:
        own = {column_name(name, kind.aliases) for name in self.under_own_names(kind, paths)} & kind.columns.keys()
        covered = kind.covered_by({*own, *(column for column in paths if paths[column])})
        return [column for column in columns if column not in covered]

    def holds(self, pattern: str) -> bool:
        values = (value for _, fields in self.rows for value in fields.values())
        return any(isinstance(value, str) and re.search(pattern, value) for value in values)

    def described(self) -> str:
        every = (path for fields in (*(fields for _, fields in self.rows), self.beside) for path in leaves(fields))
        return f"The fields are {name_list(['.'.join(path) for path in dict.fromkeys(every)])}."


def choose_layout(fields: Fields, kind: TableKind, own: Columns) -> tuple[str | None, Paths]:
    """The name of the known layout that is needed, if one is; and the paths of all mapped columns."""
    given, wanted = fields.paths(own), [*kind.required, *kind.wanted]
    for column, paths in given.items():
        if absent := [path for path in paths if not fields.has(path)]:
            cause = f"{kind.settings}.columns takes {column} from {shown('.'.join(absent[0]))}, which no row has."
            raise InputError(f"{cause} {fields.described()}")
    if not fields.lacking(kind, given, wanted):
        return None, given
    for layout in kind.layouts:
        left = fields.paths(
            {column: to for column, to in layout.columns.items() if column not in kind.displaced_by(own)}
        )
        found = {column: there for column, paths in left.items() if (there := list(filter(fields.has, paths)))}
        if not fields.lacking(kind, found | given, wanted) and (not layout.pattern or fields.holds(layout.pattern)):
            return layout.name, found | given
    if lacking := fields.lacking(kind, given, kind.required):
        how = how_to_map(kind, own, lacking, "Add it" if len(lacking) == 1 else "Add them")
        raise InputError(f"No field gives the {listed(lacking)} of the {kind.noun}. {fields.described()} {how}")
    return None, given


def how_to_map(kind: TableKind, own: Columns, lacking: Sequence[str], otherwise: str) -> str:
    if kind.settings is None:
        return f"{otherwise}."
    pairs = {column: to for column, to in own.items() if isinstance(to, str)} | dict.fromkeys(lacking, "FIELD")
    mapping = ",".join(f"{column}:{to}" for column, to in pairs.items())
    return f"{otherwise}, or name the fields to read: '{kind.settings}.columns={{{mapping}}}'."


def as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
