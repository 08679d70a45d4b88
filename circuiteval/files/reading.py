"""Read users' files. Whatever is wrong with one is an `InputError` that names it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import charset_normalizer

from circuiteval.core import InputError, located, note
from circuiteval.files.columns import Row, check_required, named_fields
from circuiteval.files.csv_text import parse_csv
from circuiteval.files.json_text import check_row_count, parse_json, parse_json_lines
from circuiteval.files.limits import MAX_FILE_BYTES, MEGABYTE
from circuiteval.files.yaml_text import parse_yaml

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
NO_ALIASES: Mapping[str, str] = MappingProxyType({})
SHOWN_LETTERS = 24
MOST_MESS = 1.0  # the library's default of 0.2 refuses short Western files that have many accents
NOT_TEXT = "This isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, and a workbook as CSV UTF-8."


def decode(data: bytes) -> tuple[str, bool]:
    """The text, with every line ending in a line feed, and whether Windows-1252 had to be guessed."""
    try:
        # Valid Unicode is never put to a guess: charset_normalizer takes some UTF-8 files for other encodings.
        text, guessed = data.decode(json.detect_encoding(data)), False
    except UnicodeDecodeError:
        match = charset_normalizer.from_bytes(data, threshold=MOST_MESS, cp_isolation=["cp1252"]).best()
        if match is None:
            raise InputError(NOT_TEXT) from None
        text, guessed = str(match), True
    if "\0" in text:
        raise InputError(NOT_TEXT)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their marks at the start of a line, and DOS ends a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a"), guessed


def read_bytes(path: Path | str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            # A pipe has no size, so what is read is bounded as well.
            too_large = Path(file.name).stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {Path(path).absolute()}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Can't read {path}: {reason}. Check the path and its permissions.") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // MEGABYTE} MB. Use a part of it.")
    return data


def read_text(path: Path | str) -> str:
    data = read_bytes(path)
    with located(path):
        text, guessed = decode(data)
    if guessed:
        letters = " ".join(sorted(character for character in set(text) if not character.isascii())[:SHOWN_LETTERS])
        note(
            f"{Path(path).name} isn't UTF-8, and was read as Windows-1252. "
            f"If it shouldn't hold {letters}, save it as UTF-8."
        )
    return text


def read_yaml(path: Path | str) -> Any:
    """Lists, dicts and strings, and nothing else: `null` is "null", and a key with no value has ""."""
    text = read_text(path)
    with located(path):
        return parse_yaml(text)


def read_json(path: Path | str) -> Any:
    text = read_text(path)
    with located(path):
        return parse_json(text)


def read_rows(path: Path | str, required: Sequence[str], aliases: Mapping[str, str] = NO_ALIASES) -> list[Row]:
    """The rows of JSON Lines, a JSON list or CSV. There is at least one, and each has the required fields.

    Field names become `lower_snake_case`, and `aliases` then maps them to the caller's names.
    CSV cells are text, exactly as they stand; JSON values keep their types.
    """
    text = read_text(path)
    with located(path):
        if holds_json(path, text):
            return checked_rows(json_rows(parse_json_lines(text), aliases), required)
        return checked_rows(parse_csv(text, required, aliases), required)


def holds_json(path: Path | str, text: str) -> bool:
    return Path(path).suffix.lower() in JSON_SUFFIXES or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def json_rows(values: Sequence[tuple[int, Any]], aliases: Mapping[str, str]) -> list[Row]:
    """Rows from one record a line, from a list of records, or from a mapping that holds only such a list."""
    if len(values) == 1:
        whole = values[0][1]
        if isinstance(whole, dict) and len(whole) == 1:
            (inner,) = whole.values()
            if isinstance(inner, list) and all(isinstance(record, dict) for record in inner):
                whole = inner
        if isinstance(whole, list):
            values = list(enumerate(whole, 1))
    check_row_count(len(values))
    rows = []
    for row, record in values:
        with located(f"Row {row}"):
            rows.append((row, named_fields(record, aliases)))
    return rows


def checked_rows(rows: list[Row], required: Sequence[str]) -> list[Row]:
    if not rows:
        raise InputError("There are no rows. Add some.")
    for row, fields in rows:
        with located(f"Row {row}"):
            check_required(fields, required)
    return rows
