"""Lists and mappings in a table's cells, and paths into them, such as `x.base` or `choices.answerKey`.

Each step of a path is a field of a mapping, or an entry of a list. An entry is given by its number, counted from 0, or
by the name of the nearest field above the list that holds that number.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from circuiteval.core import InputError, located, shown
from circuiteval.files.columns import Row, as_whole, is_absent, plain_name
from circuiteval.files.json_text import check_nesting, check_row_count, parse_json

# Brackets alone, as in the tokens "[" and "[]", are text.
LIST_CELL = re.compile(r"""\s*\[\s*(?:["'“‘0-9]|\{\s*["']).*\]\s*""", re.DOTALL)
MAPPING_CELL = re.compile(r"""\s*\{\s*["'].*\}\s*""", re.DOTALL)
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")

FieldPath = tuple[str, ...]


def unpacked(name: str, value: Any) -> Any:
    """Return the list or mapping that a cell holds, and any other value as it is."""
    if isinstance(value, str):
        return structured(name, value) if LIST_CELL.fullmatch(value) or MAPPING_CELL.fullmatch(value) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, tuple) else value


def structured(name: str, cell: str) -> Any:
    """Parse a cell as JSON, or as the Python notation in which pandas writes lists and dicts."""
    with suppress(InputError):
        return parse_json(cell)
    try:
        with warnings.catch_warnings(action="error"):
            value = ast.literal_eval(cell.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        value = None
    check_nesting(value)
    # Python would join the strings of NumPy's ['6' '8'], and keep only the last of two equal keys.
    if isinstance(value, list | dict) and len(QUOTED.findall(cell)) == _count_texts(value):
        return value
    raise InputError(
        f'`{name}` is {shown(cell)}, which isn\'t valid JSON. Write a list like [" a", " b"], '
        'and a mapping like {"S1": 13}, each name once.'
    )


def _count_texts(value: Any) -> int:
    if isinstance(value, dict):
        return _count_texts([*value, *value.values()])
    return sum(map(_count_texts, value)) if isinstance(value, list) else int(isinstance(value, str))


def parse_path(text: str, names: Collection[str]) -> FieldPath:
    """Split a path into its steps. `names` are the table's columns, which have dots in a flattened table."""
    steps = [plain_name(step) for step in text.split(".")]
    joined = (".".join(steps[:count]) for count in range(len(steps), 0, -1))
    root = next((name for name in joined if name in names), steps[0])
    return root, *steps[root.count(".") + 1 :]


def read_field(fields: Mapping[str, Any], path: FieldPath, others: Collection[FieldPath] = ()) -> Any:
    """Return the value at a path, or None. A list loses the entries that the `others` pick from it."""
    value = fields.get(path[0])
    for depth, step in enumerate(path[1:], 1):
        value = unpacked(path[depth - 1], value)
        if isinstance(value, Mapping):
            inner = {plain_name(str(name)): each for name, each in value.items()}
            value = inner.get(step)
            fields = {**fields, **inner}
        elif isinstance(value, list):
            value = value[_index(fields, path[:depth], value, step)]
        else:
            return None
    picks = [other[-1] for other in others if other[:-1] == path]
    if picks and isinstance(entries := unpacked(path[-1], value), list):
        picked = {_index(fields, path, entries, step) for step in picks}
        return [entry for index, entry in enumerate(entries) if index not in picked]
    return value


def entry_rows(rows: Sequence[Row], path: FieldPath) -> list[Row] | None:
    """Make a row of each entry, if the path names a field of the mappings in a list. They are numbered anew."""
    root = path[0]
    cells = []
    for row, fields in rows if len(path) > 1 else ():
        with located(f"Row {row}"):
            cells.append(unpacked(root, fields.get(root)))
    entries = (entry for cell in cells if isinstance(cell, list) for entry in cell if isinstance(entry, Mapping))
    if not any(plain_name(str(name)) == path[1] for entry in entries for name in entry):
        return None
    lists = [cell if isinstance(cell, list) and cell else [cell] for cell in cells]
    check_row_count(sum(map(len, lists)))
    made = [fields | {root: entry} for (_, fields), each in zip(rows, lists, strict=True) for entry in each]
    return list(enumerate(made, 1))


def leaves(fields: Mapping[Any, Any], above: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of every value that isn't a mapping."""
    for name, value in fields.items():
        path = (*above, plain_name(str(name)))
        yield from leaves(value, path) if isinstance(value, Mapping) and value else [path]


def _index(fields: Mapping[str, Any], path: FieldPath, entries: list[Any], step: str) -> int:
    above = path[0].split(".")  # a flattened table has the mappings above the list in its name
    names = (".".join([*above[:count], step]) for count in reversed(range(len(above))))
    given = step if step.isdecimal() else next((fields[name] for name in names if name in fields), None)
    index = None if is_absent(given) else as_whole(given)
    if index is None or not 0 <= index < len(entries):
        said = step if step.isdecimal() else f"`{step}`, which is {shown(given)},"
        raise InputError(
            f"`{'.'.join(path)}` has {len(entries)} entries, and {said} isn't one of them, counted from 0."
        )
    return index
