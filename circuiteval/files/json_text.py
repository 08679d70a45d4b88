"""JSON and JSON Lines, with no duplicate keys and no deep nesting."""

import json
import re
from collections import Counter
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.limits import MAX_NESTING, MAX_ROWS

NOT_SPACE = re.compile(r"\S")


class Unquoted(str):
    """A decimal number as the file spells it."""

    __slots__ = ()


def parse_json(text: str, decimals_as_text: bool = False) -> Any:
    values = parse_json_lines(text, decimals_as_text)
    if len(values) > 1:
        raise InputError(f"Line {values[1][0]} starts a second JSON value. Put them all in one list.")
    return values[0][1]


def parse_json_lines(text: str, decimals_as_text: bool = False) -> list[tuple[int, Any]]:
    """Return each top-level value with the line that it starts on. There is at least one."""
    decoder = json.JSONDecoder(object_pairs_hook=_mapping, parse_float=Unquoted if decimals_as_text else float)
    values: list[tuple[int, Any]] = []
    line = 1
    start = 0
    end = 0
    while found := NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
                "JSON takes double quotes, and no comments or trailing commas."
            ) from None
        except RecursionError:
            raise too_deep() from None
        except InputError as error:
            raise InputError(f"From line {line}: {error}") from None
        except ValueError:
            raise InputError(f"A number from line {line} on is too long. Put it in quotes.") from None
        check_nesting(value)
        values.append((line, value))
        check_row_count(len(values))
    if not values:
        raise empty_file()
    return values


def empty_file() -> InputError:
    return InputError("The file is empty. Check that it is the right one, and that it was saved.")


def too_deep() -> InputError:
    return InputError(f"Lists and mappings are nested more than {MAX_NESTING} deep. Flatten them.")


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"There are more than {MAX_ROWS:,} rows. Take a sample.")


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"The key {shown(key)} appears twice. Keep one.")
    return mapping


def check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for siblings in children for child in siblings if isinstance(child, (list, dict))]
        if not level:
            return
    raise too_deep()
