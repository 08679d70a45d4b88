"""Lists and mappings in a table's cells."""

import ast
import re
import warnings
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.json_text import check_nesting, parse_json

# Brackets alone, as in the tokens "[" and "[]", are text.
LIST_CELL = re.compile(r"""\s*\[\s*(?:["'“‘0-9]|\{\s*["']).*\]\s*""", re.DOTALL)
MAPPING_CELL = re.compile(r"""\s*\{\s*["'].*\}\s*""", re.DOTALL)
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")


def unpacked(name: str, value: Any) -> Any:
    """Return the list or mapping that a cell holds, and any other value as it is."""
    if isinstance(value, str):
        return structured(name, value) if LIST_CELL.fullmatch(value) or MAPPING_CELL.fullmatch(value) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, tuple) else value


def structured(name: str, cell: str) -> Any:
    """Parse a cell as JSON, or as the Python notation in which pandas writes lists and dicts."""
    try:
        return parse_json(cell)
    except InputError:
        pass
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
