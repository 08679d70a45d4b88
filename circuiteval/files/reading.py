"""Read users' files. Whatever is wrong with one is an `InputError` that names it."""

import gzip
import json
import re
import zlib
from pathlib import Path
from typing import Any

import charset_normalizer

from circuiteval.core import InputError, located, note
from circuiteval.files.json_text import parse_json
from circuiteval.files.limits import MAX_FILE_BYTES, MEGABYTE
from circuiteval.files.yaml_text import parse_yaml

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SHOWN_LETTERS = 24
MOST_MESS = 1.0  # the library's default of 0.2 refuses short Western files that have many accents
NOT_TEXT = "This isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or as .xlsx or .parquet."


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
        whole = Path(path).expanduser()
        with gzip.open(whole) if unzipped_name(whole) != whole else whole.open("rb") as file:
            # A pipe has no size, and a zipped file doesn't tell its own, so what is read is bounded as well.
            too_large = whole.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {Path(path).absolute()}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} isn't a whole gzip file. Fetch it again, or take .gz off its name.") from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Can't read {path}: {reason}. Check the path and its permissions.") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // MEGABYTE} MB. Use a part of it.")
    return data


def check_unpacked_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"Unpacked, it is larger than {MAX_FILE_BYTES // MEGABYTE} MB. Use a part of it.")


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


def holds_json(path: Path | str, text: str) -> bool:
    return suffix_of(path) in JSON_SUFFIXES or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def unzipped_name(path: Path | str) -> Path:
    """`a.csv` for `a.csv.gz`."""
    return Path(path).with_suffix("") if Path(path).suffix.lower() == ".gz" else Path(path)


def suffix_of(path: Path | str) -> str:
    return unzipped_name(path).suffix.lower()
