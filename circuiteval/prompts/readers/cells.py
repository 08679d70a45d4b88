"""The values in a row of prompts: text, answers, token ids and positions."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.cells import LIST_CELL, structured
from circuiteval.files.columns import SPREADSHEET_ERROR, as_whole, is_absent, spoiled
from circuiteval.prompts import LEVELS


def text_field(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"`{name}` is {shown(value)}, which isn't text. Put it in quotes.")
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise InputError(f"`{name}` holds half of a Unicode character. Type the character again.")
    if SPREADSHEET_ERROR.fullmatch(value):
        raise InputError(f"`{name}` is {spoiled(value)}")
    return str(value)


def answer_field(name: str, value: object, numbers_are_ids: bool) -> tuple[str | int, ...]:
    answers: list[str | int] = []
    for entry in _entries(name, value):
        if isinstance(entry, Integral) and not isinstance(entry, bool):
            if not numbers_are_ids:
                raise InputError(
                    f'`{name}` holds the number {entry}, which could be text or a token id. Write "{entry}" '
                    f"for the text, or call the field {name}_id."
                )
            answers.append(int(entry))
        elif is_absent(entry):
            raise InputError(f"`{name}` holds an empty entry. Remove it.")
        else:
            answers.append(text_field(name, entry))
    return tuple(answers)


def id_field(name: str, value: object) -> tuple[int, ...]:
    return tuple(whole_number(f"`{name}`", entry) for entry in _entries(name, value))


def position_field(name: str, value: Any) -> dict[str, int]:
    if is_absent(value):
        return {}
    if isinstance(value, str):
        value = structured(name, value) if value.strip() else {}
    if not isinstance(value, Mapping):
        raise InputError(f'`{name}` is {shown(value)}. Map names to numbers, like {{"S1": 13}}.')
    given = {key: at for key, at in value.items() if not is_absent(at)}
    return {str(key).strip(): whole_number(f"The position {shown(key)}", at) for key, at in given.items()}


def label_field(name: str, value: object) -> str:
    """A name that only tells groups apart, so that a number will do."""
    if is_absent(value):
        return ""
    if isinstance(value, Integral | float):
        return str(value).removesuffix(".0")
    return text_field(name, value).strip()


def difficulty_field(value: object) -> str | None:
    level = label_field("difficulty", value).lower()
    if level and level not in LEVELS:
        raise InputError(f"The difficulty {shown(value)} isn't one of {', '.join(LEVELS)}. Use those.")
    return level or None


def whole_number(what: str, value: object) -> int:
    number = as_whole(value)
    if number is None:
        raise InputError(f"{what} is {shown(value)}. Give a whole number.")
    return number


def _entries(name: str, value: Any) -> list[Any]:
    if isinstance(value, str) and LIST_CELL.fullmatch(value):
        value = structured(name, value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    entries = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if not entries:
        raise InputError(f"`{name}` is an empty list. Give at least one token.")
    return entries
