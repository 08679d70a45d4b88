"""The values in a row of prompts: text, answers, token ids and positions."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.cells import LIST_CELL, structured, unpacked
from circuiteval.files.columns import SPREADSHEET_ERROR, as_whole, describe_cell_error, is_absent
from circuiteval.prompts import LEVELS
from circuiteval.prompts.tokenizing.repair import BOS_TEXTS

Numbers = Callable[[int], str | int] | None  # what a bare number among answers becomes: an id, text, or else an error


def text_field(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"`{name}` is {shown(value)}, which isn't text. Put it in quotes.")
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise InputError(f"`{name}` holds half of a Unicode character. Type the character again.")
    if SPREADSHEET_ERROR.fullmatch(value):
        raise InputError(f"`{name}` is {describe_cell_error(value)}")
    return str(value)


def prompt_field(name: str, value: object) -> str:
    """Read text, or join a list of spans that keep their own spaces."""
    spans = _listed(name, value)
    if spans and isinstance(spans[0], str) and spans[0] in BOS_TEXTS:
        spans = spans[1:]
    are_texts = bool(spans) and all(isinstance(span, str) for span in spans)
    # Neither a list of whole prompts nor one of bare words has a space before some later entry alone.
    if are_texts and spans[0][:1] != " " and any(span[:1] == " " for span in spans):
        value = "".join(spans)
    return text_field(name, value)


def check_is_text(name: str, values: Sequence[object]) -> None:
    """Refuse a column of token ids or of chat messages, which a CSV would hand over as text."""
    lists = [_listed(name, value) for value in values if not is_absent(value)]
    if not lists or not all(lists):
        return
    entries = [entry for each in lists for entry in each]
    if all(isinstance(entry, Integral) for entry in entries):
        raise InputError(
            f"`{name}` holds lists of token ids, and a prompt must be text. "
            "Decode the file's ids with the tokenizer that made them, as in tokenizer.decode(ids)."
        )
    if all(isinstance(entry, Mapping) and "role" in entry for entry in entries):
        raise InputError(
            f"`{name}` holds chat messages, and a prompt must be text. Apply the model's chat template first, as in "
            "tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)."
        )


def _listed(name: str, value: Any) -> list[Any]:
    """Return the list that a value is or holds, or else an empty one."""
    with suppress(InputError):  # text that merely starts and ends with a bracket
        value = unpacked(name, value)
    return value if isinstance(value, list) else []


def answer_field(fields: Mapping[str, Any], name: str, numbers: Numbers) -> tuple[str | int, ...]:
    """Read one answer or a list. Text means the same under every tokenizer, so it wins over token ids."""
    if is_absent(fields.get(name)):
        if is_absent(ids := fields.get(f"{name}_id")):
            raise InputError(f"The field {name!r} is missing or empty. Every row needs prompt, answer and wrong.")
        return tuple(whole_number(f"`{name}_id`", entry) for entry in _entries(f"{name}_id", ids))
    answers: list[str | int] = []
    for entry in _entries(name, fields[name]):
        if isinstance(entry, Integral) and not isinstance(entry, bool):
            if numbers is None:
                raise InputError(
                    f'`{name}` holds the number {entry}, which could be text or a token id. Write "{entry}" '
                    f"for the text, or read the field as {name}_id."
                )
            answers.append(numbers(int(entry)))
        elif is_absent(entry):
            raise InputError(f"`{name}` holds an empty entry. Remove it.")
        else:
            answers.append(text_field(name, entry))
    return tuple(answers)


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
    """Read a name that only tells groups apart, for which a number will do."""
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
    if (number := as_whole(value)) is None:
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
