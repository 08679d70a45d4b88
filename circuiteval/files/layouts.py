"""Which of a file's fields give which of our columns.

1. The user's `columns` come first. A column that they don't map is read under its own names.
2. If that leaves a wanted column without a field, the first known layout that gives all the wanted ones is added.
3. A required column that is still missing is refused. So is an empty one that an unread field could fill. The refusal
   shows the mapping to type, and no such field is ever read on a guess.
"""

import difflib
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circuiteval.core import InputError, listed, located, name_list, shown
from circuiteval.files.cells import unpacked
from circuiteval.files.columns import Row, as_whole, column_name, is_absent
from circuiteval.files.field_paths import FieldPath, leaves, parse_path, read_field

SAMPLE = 50  # how many of a field's values tell what it holds
ROW_LABEL = re.compile(r"(.*_)?(id|idx|index)|row|split")
TEXT_INSIDE = re.compile(r"\.(str|text|prompt)$")  # `target.str` is judged by the name `target`

Columns = Mapping[str, str | Sequence[str] | None]  # to a path, to several whose values are joined, or to nothing
Paths = dict[str, list[FieldPath]]


@dataclass(frozen=True)
class Layout:
    name: str
    columns: Columns
    pattern: str = ""  # what some cell must hold, where the names alone don't tell


@dataclass(frozen=True)
class Signs:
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
    signs: Mapping[str, Signs] = field(default_factory=dict)  # for each column that mustn't stay empty by mistake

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
        left = fields.paths(
            {column: to for column, to in layout.columns.items() if column not in kind.displaced_by(own)}
        )
        if fields.lacking(kind, given, [kind.key]) and not any(map(fields.has, left.get(kind.key, ()))):
            continue  # before a path into another layout's list fails
        found = {column: there for column, paths in left.items() if (there := list(filter(fields.has, paths)))}
        if not fields.lacking(kind, found | given, wanted) and (not layout.pattern or fields.holds(layout.pattern)):
            return layout, found | given
    return None, given


def check_columns(fields: Fields, kind: TableKind, own: Columns, paths: Paths) -> None:
    """Refuse a table that lacks a required column, or has an unread field that could give an empty one."""
    lacking = fields.lacking(kind, paths, kind.required)
    spare = _spare_fields(fields, kind, paths)
    likely = _likely_fields(fields, kind, paths, spare)
    mapping = dict.fromkeys(lacking, "FIELD")
    mapping |= {column: ".".join(each[0]) if len(each) == 1 else "FIELD" for column, each in likely.items()}
    if lacking:
        how = f"Add {'it' if len(lacking) == 1 else 'them'}"
        if kind.settings:
            mapping, on_ids = _with_ids(
                fields, kind, mapping, {column: likely.get(column, spare) for column in lacking}
            )
            how += f", or name the fields to read: {_override(kind, own, mapping)}{on_ids}"
        raise InputError(f"No field gives the {listed(lacking)} of the {kind.noun}. {fields.described()} {how}.")
    if likely:
        could = [f"{name_list([*map('.'.join, each)])} could hold the {column}" for column, each in likely.items()]
        nothing = ",".join(f"{column}:null" for column in likely if fields.lacking(kind, paths, [column]))
        raise InputError(
            f"Of the fields that aren't read, {listed(could)}. Say what to read: {_override(kind, own, mapping)}."
            + (f" For no field, write {nothing} there." if nothing else "")
        )


def _with_ids(fields: Fields, kind: TableKind, mapping: dict[str, str], offered: Paths) -> tuple[dict[str, str], str]:
    """Suggest a column of token ids where all the fields on offer hold numbers, and say how to read them as text."""
    are_ids = {
        column: [_could_be_ids(fields, path) for path in each]
        for column, each in offered.items()
        if f"{column}_id" in kind.columns
    }
    if as_ids := [column for column, each in are_ids.items() if each and all(each)]:
        renamed = {f"{column}_id" if column in as_ids else column: to for column, to in mapping.items()}
        return (
            renamed,
            f". That reads token ids. If the numbers are the answers themselves, write {listed(as_ids)} there",
        )
    perhaps = [f"{column}_id" for column, each in are_ids.items() if any(each)]
    return mapping, f". For token ids, write {listed(perhaps)} there" if perhaps else ""


def _key_path(fields: Fields, kind: TableKind, paths: Paths) -> FieldPath:
    own = ((name,) for name in fields.names if kind.aliases.get(name) == kind.key)
    return next(iter(paths.get(kind.key) or own), (kind.key,))


def _spare_fields(fields: Fields, kind: TableKind, paths: Paths) -> list[FieldPath]:
    """List the paths that nothing reads, including those in the list entry that holds the key."""
    used = [path for each in paths.values() for path in each]
    roots = {path[:1] for path in used}
    # A field with one of our names is read, or else the mapping passes it over.
    used += [(name,) for name in fields.names if kind.reads(column_name(name, kind.aliases)) and (name,) not in roots]
    found: dict[FieldPath, None] = {}
    for above in filter(None, (_key_path(fields, kind, paths)[:-1], *((name,) for name in fields.names))):
        for (value,) in fields.values(above):
            found |= dict.fromkeys(leaves(value, above) if isinstance(value, Mapping) else [above])
    return [path for path in found if not any(path[: len(each)] == each[: len(path)] for each in used)]


def _likely_fields(fields: Fields, kind: TableKind, paths: Paths, spare: Sequence[FieldPath]) -> Paths:
    """Find, for each empty column, the field whose name fits best, or else all whose values fit."""
    key = _key_path(fields, kind, paths)
    parent = ".".join(key).rpartition(".")[0]
    own = [
        column_name(name, kind.aliases) for name in fields.under_own_names(kind, paths) if any(fields.values((name,)))
    ]
    filled = kind.covered_by({*paths, *own})
    has_family = any(re.fullmatch(kind.family, column) for column in filled)
    likely: Paths = {}
    for column, signs in kind.signs.items():
        if column in kind.covered_by(paths) or (has_family and re.fullmatch(kind.family, column)):
            continue
        taken = {path for each in likely.values() for path in each}
        free = [path for path in spare if path not in taken and (signs.may_be_binary or not _is_binary(fields, path))]
        # What stands beside a nested key rivals the row's own field, which may be about another question.
        by_name = _by_name(free, "") if column not in filled else {}
        by_name |= _by_name(free, parent) if parent else {}
        if name := _best_name(by_name, [column, *kind.columns.get(column, ())], signs):
            likely[column] = [by_name[name]]
        elif signs.fits and column not in filled:
            likely[column] = [path for path in free if _mostly(fields, signs.fits, path, key)]
    return {column: each for column, each in likely.items() if each}


def _by_name(paths: Sequence[FieldPath], parent: str) -> dict[str, FieldPath]:
    """Return the paths that lie right inside `parent`, by their names there."""
    parted = ((TEXT_INSIDE.sub("", ".".join(path)).rpartition("."), path) for path in paths)
    return {name: path for (above, _, name), path in parted if above == parent}


def _best_name(names: Collection[str], spellings: Sequence[str], signs: Signs) -> str | None:
    def is_misspelt(name: str) -> bool:
        alike = [spelling for spelling in spellings if spelling[0] == name[:1]]
        return not ROW_LABEL.fullmatch(name) and bool(difflib.get_close_matches(name, alike, 1, cutoff=0.82))

    known = (name for name in (*spellings, *signs.names.split()) if name in names)
    return next(known, None) or next(filter(is_misspelt, names), None)


def _mostly(fields: Fields, fits: Callable[[str, str], bool], path: FieldPath, key: FieldPath) -> bool:
    """Tell whether most of a field's values fit. A field that never varies, or that labels the rows, doesn't."""
    pairs = [(_as_text(value), _as_text(text)) for value, text in fields.values(path, key)]
    varies = len({value for value, _ in pairs}) >= min(len(pairs), 2)
    return varies and not ROW_LABEL.fullmatch(path[-1]) and 2 * sum(fits(*pair) for pair in pairs) > len(pairs)


def _as_text(value: Any) -> str:
    """Return a value as text. A list is judged by its first entry."""
    value = value[0] if isinstance(value, list) and value else value
    return "" if isinstance(value, list | Mapping) else str(value)


def _is_binary(fields: Fields, path: FieldPath) -> bool:
    return all(_as_text(value).lower() in ("0", "1", "true", "false") for (value,) in fields.values(path))


def _could_be_ids(fields: Fields, path: FieldPath) -> bool:
    whole = (as_whole(_as_text(value)) is not None for (value,) in fields.values(path))
    return all(whole) and not _is_binary(fields, path)


def how_to_map(kind: TableKind, own: Columns, column: str) -> str:
    return f", or name the fields to read: {_override(kind, own, {column: 'FIELD'})}" if kind.settings else ""


def _override(kind: TableKind, own: Columns, added: Mapping[str, str]) -> str:
    """Write the user's mapping, with more columns, as it is typed in a shell."""
    pairs = {
        column: "null" if to is None else to if isinstance(to, str) else f"[{','.join(to)}]"
        for column, to in {**own, **added}.items()
    }
    return f"'{kind.settings}.columns={{{','.join(f'{column}:{to}' for column, to in pairs.items())}}}'"


def as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
