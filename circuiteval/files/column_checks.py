"""Refusing a table whose columns aren't clear, with the mapping that would settle them.

A required column that no field gives is refused. So is an empty one that an unread field could fill, since no field is
ever read on a guess.
"""

import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from circuiteval.core import InputError, listed, name_list
from circuiteval.files.cells import FieldPath, leaves
from circuiteval.files.columns import as_whole, column_name
from circuiteval.files.layouts import Columns, FieldHints, Fields, Paths, TableKind

ROW_LABEL = re.compile(r"(.*_)?(id|idx|index)|row|split")
TEXT_INSIDE = re.compile(r"\.(str|text|prompt)$")  # `target.str` is judged by the name `target`


def check_columns(fields: Fields, kind: TableKind, own: Columns, paths: Paths) -> None:
    """Refuse a table that lacks a required column, or has an unread field that could give an empty one."""
    lacking = fields.lacking(kind, paths, kind.required)
    spare = _spare_fields(fields, kind, paths)
    likely = _likely_fields(fields, kind, paths, spare)
    mapping = dict.fromkeys(lacking, "FIELD")
    mapping |= {column: ".".join(each[0]) if len(each) == 1 else "FIELD" for column, each in likely.items()}
    if lacking:
        mapping, on_ids = _with_ids(fields, kind, mapping, {column: likely.get(column, spare) for column in lacking})
        how = f"Add {'it' if len(lacking) == 1 else 'them'}{how_to_map(kind, own, mapping, on_ids)}"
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

    def is_id(path: FieldPath) -> bool:
        whole = (as_whole(_as_text(value)) is not None for (value,) in fields.values(path))
        return all(whole) and not _is_binary(fields, path)

    are_ids = {column: [*map(is_id, each)] for column, each in offered.items() if f"{column}_id" in kind.columns}
    if as_ids := [column for column, each in are_ids.items() if each and all(each)]:
        renamed = {f"{column}_id" if column in as_ids else column: to for column, to in mapping.items()}
        hint = f". That reads token ids. If the numbers are the answers themselves, write {listed(as_ids)} there"
        return renamed, hint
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
    own = [name for name in fields.under_own_names(kind, paths) if any(fields.values((name,)))]
    filled = kind.covered_by({*paths, *(column_name(name, kind.aliases) for name in own)})
    has_family = any(re.fullmatch(kind.family, column) for column in filled)
    likely: Paths = {}
    for column, hints in kind.hints.items():
        if column in kind.covered_by(paths) or (has_family and re.fullmatch(kind.family, column)):
            continue
        taken = {path for each in likely.values() for path in each}
        free = [path for path in spare if path not in taken and (hints.may_be_binary or not _is_binary(fields, path))]
        # What stands beside a nested key rivals the row's own field, which may be about another question.
        by_name = _by_name(free, "") if column not in filled else {}
        by_name |= _by_name(free, parent) if parent else {}
        if name := _best_name(by_name, [column, *kind.columns.get(column, ())], hints):
            likely[column] = [by_name[name]]
        elif hints.fits and column not in filled:
            likely[column] = [path for path in free if _mostly(fields, hints.fits, path, key)]
    return {column: each for column, each in likely.items() if each}


def _by_name(paths: Sequence[FieldPath], parent: str) -> dict[str, FieldPath]:
    """Return the paths that lie right inside `parent`, by their names there."""
    parted = ((TEXT_INSIDE.sub("", ".".join(path)).rpartition("."), path) for path in paths)
    return {name: path for (above, _, name), path in parted if above == parent}


def _best_name(names: Collection[str], spellings: Sequence[str], hints: FieldHints) -> str | None:
    def is_misspelt(name: str) -> bool:
        alike = [spelling for spelling in spellings if spelling[0] == name[:1]]
        return not ROW_LABEL.fullmatch(name) and bool(difflib.get_close_matches(name, alike, 1, cutoff=0.82))

    known = (name for name in (*spellings, *hints.names.split()) if name in names)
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


def how_to_map(kind: TableKind, own: Columns, added: Mapping[str, str], hint: str = "") -> str:
    return f", or name the fields to read: {_override(kind, own, added)}{hint}" if kind.settings else ""


def _override(kind: TableKind, own: Columns, added: Mapping[str, str]) -> str:
    """Write the user's mapping, with more columns, as it is typed in a shell."""
    pairs = {
        column: "null" if to is None else to if isinstance(to, str) else f"[{','.join(to)}]"
        for column, to in {**own, **added}.items()
    }
    return f"'{kind.settings}.columns={{{','.join(f'{column}:{to}' for column, to in pairs.items())}}}'"
