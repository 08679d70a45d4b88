"""Which of a file's fields give which of our columns.

The user's `columns` come first, and a column that they don't map is read under its own names. If that leaves a wanted
column without a field, the first known layout that gives all the wanted ones is added.
"""

import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circuiteval.core import InputError, located, name_list, shown
from circuiteval.files.cells import FieldPath, leaves, parse_path, read_field, unpacked
from circuiteval.files.columns import Row, column_name, is_absent

SAMPLE = 50  # how many of a field's values tell what it holds

Columns = Mapping[str, str | Sequence[str] | None]  # to a path, to several whose values are joined, or to nothing
Paths = dict[str, list[FieldPath]]


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Columns
    pattern: str = ""  # what some cell must hold, where the names alone don't tell


@dataclass(frozen=True)
class FieldHints:
    """The hints that an unread field could give a column, beside the column's own names and their misspellings."""

    names: str = ""  # separated by spaces, the likeliest first
    fits: Callable[[str, str], bool] | None = None  # takes a value and its row's key, whatever the field's name
    may_be_binary: bool = False  # whether a field of 0 and 1, or of true and false, could give it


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
    hints: Mapping[str, FieldHints] = field(default_factory=dict)  # for each column that mustn't stay empty by mistake

    @property
    def key(self) -> str:
        return next(iter(self.columns))

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {alias: column for column, aliases in self.columns.items() for alias in (column, *aliases)}

    def reads(self, column: str) -> bool:
        return column in self.columns or bool(re.fullmatch(self.family, column))

    def covered_by(self, columns: Collection[str]) -> set[str]:
        """Return these columns, and those whose place they take."""
        return {*columns, *(other for column in columns for other in self.instead.get(column, ()))}

    def displaced_by(self, columns: Collection[str]) -> set[str]:
        """Return the columns that mustn't be read beside these, since they would say the same thing."""
        covered = self.covered_by(columns)
        return covered | {column for column, others in self.instead.items() if covered.intersection(others)}


class Fields:
    """What a table has: its rows' fields, and those that stand beside its rows."""

    def __init__(self, rows: Sequence[Row], beside: dict[str, Any]) -> None:
        self.rows = rows
        self.beside = beside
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

    @cached_property
    def _samples(self) -> dict[str, list[dict[str, Any]]]:
        """For each field, the first rows that fill it."""
        samples: dict[str, list[dict[str, Any]]] = {name: [] for name in self.names}
        for _, fields in self.rows:
            for name, value in fields.items():
                if len(samples[name]) < SAMPLE and not is_absent(value):
                    samples[name].append(fields)
        return samples

    def values(self, *paths: FieldPath) -> Iterator[list[Any]]:
        """Yield the values at the paths, for a sample of the rows that have them all."""
        for fields in self._samples.get(paths[0][0], ()):
            with suppress(InputError):  # a fault in a field matters only once the field is read
                found = [unpacked(path[-1], read_field(ChainMap(fields, self.beside), path)) for path in paths]
                if not any(map(is_absent, found)):
                    yield found

    def under_own_names(self, kind: TableKind, paths: Paths) -> set[str]:
        """Return the fields that no path reads, and whose column no path gives."""
        roots = {path[0] for each in paths.values() for path in each}
        displaced = kind.displaced_by(paths)
        own = {name for name in self.names if name not in roots and column_name(name, kind.aliases) not in displaced}
        # `answer_alias` belongs to the field `answer`, and so is passed over with it.
        passed_over = tuple(f"{name}_" for name in self.names.keys() - own - roots)
        return {name for name in own if not name.startswith(passed_over)}

    def lacking(self, kind: TableKind, paths: Paths, columns: Sequence[str]) -> list[str]:
        """Return those of the columns that neither a path nor a field's own name gives."""
        own = {column_name(name, kind.aliases) for name in self.under_own_names(kind, paths)} & kind.columns.keys()
        covered = kind.covered_by({*own, *(column for column in paths if paths[column])})
        return [column for column in columns if column not in covered]

    def holds(self, pattern: str) -> bool:
        values = (value for _, fields in self.rows for value in fields.values())
        return any(isinstance(value, str) and re.search(pattern, value) for value in values)

    def described(self) -> str:
        every = (path for fields in (*(fields for _, fields in self.rows), self.beside) for path in leaves(fields))
        return f"The fields are {name_list(['.'.join(path) for path in dict.fromkeys(every)])}."


def choose_layout(fields: Fields, kind: TableKind, own: Columns) -> tuple[Layout | None, Paths]:
    """Return the known layout that is needed, if one is, and the paths of all mapped columns."""
    given = fields.paths(own)
    for column, paths in given.items():
        if absent := [path for path in paths if not fields.has(path)]:
            cause = f"{kind.settings}.columns takes {column} from {shown('.'.join(absent[0]))}, which no row has."
            raise InputError(f"{cause} {fields.described()}")
    wanted = [*kind.required, *(column for column in kind.wanted if column not in own)]
    for layout in kind.layouts if fields.lacking(kind, given, wanted) else ():
        left = fields.paths({name: to for name, to in layout.columns.items() if name not in kind.displaced_by(own)})
        if fields.lacking(kind, given, [kind.key]) and not any(map(fields.has, left.get(kind.key, ()))):
            continue  # before a path into another layout's list fails
        found = {column: there for column, paths in left.items() if (there := list(filter(fields.has, paths)))}
        if not fields.lacking(kind, found | given, wanted) and (not layout.pattern or fields.holds(layout.pattern)):
            return layout, found | given
    return None, given


def as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
