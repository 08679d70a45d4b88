"""Read users' files. Whatever is wrong with one is an `InputError` that names it."""

import gzip
import json
import re
import zlib
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, located, shown
from circuiteval.files.json_text import parse_json
from circuiteval.files.limits import MAX_CELLS, MAX_FILE_BYTES, MEGABYTE
from circuiteval.files.yaml_text import parse_yaml

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SEPARATORS = {"lines": "\n\r", "cells or values": ",;\t|", "lists or mappings": "[{"}
NAME_THE_ENCODING = (
    "Save it as UTF-8. For a file of prompts, facts or a circuit, the key `encoding` beside its path can name its "
    "encoding instead, as in prompts.encoding=cp1252, prompts.encoding=cp1251 or circuit.encoding=mac_roman."
)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Return the text, with every line ending in a line feed. With no `encoding`, it must be Unicode."""
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise InputError(
            f"This isn't text in {encoding or 'Unicode'}: line {line} has the byte 0x{byte:02X}. {NAME_THE_ENCODING}"
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown encoding {shown(encoding)}. Give Python's name for it, such as cp1252, cp1251 or mac_roman."
        ) from None
    if "\0" in text:
        raise InputError("This isn't text: it holds zero bytes. Save it as UTF-8, or as .xlsx or .parquet.")
    # Counting is quick, where parsing would make an object of each.
    for what, signs in SEPARATORS.items():
        for sign in signs:
            check_cell_count(text.count(sign), what)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their marks at the start of a line, and DOS ends a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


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


def check_cell_count(count: int, what: str = "cells") -> None:
    if count > MAX_CELLS:
        raise InputError(f"It has more than {MAX_CELLS:,} {what}, counting empty ones. Use a part of it.")


def read_text(path: Path | str, encoding: str | None = None) -> str:
    data = read_bytes(path)
    with located(path):
        return decode(data, encoding)


def read_yaml(path: Path | str, encoding: str | None = None) -> Any:
    """Read YAML as lists, dicts and strings alone: `null` is "null", and a key with no value has ""."""
    text = read_text(path, encoding)
    with located(path):
        return parse_yaml(text)


def read_json(path: Path | str, encoding: str | None = None) -> Any:
    text = read_text(path, encoding)
    with located(path):
        return parse_json(text)


def holds_json(path: Path | str, text: str) -> bool:
    return suffix_of(path) in JSON_SUFFIXES or bool(re.match(r'\s*+(\[\s*+)?\{\s*+"', text))


def unzipped_name(path: Path | str) -> Path:
    """Return the name without `.gz`, such as `a.csv` for `a.csv.gz`."""
    return Path(path).with_suffix("") if Path(path).suffix.lower() == ".gz" else Path(path)


def suffix_of(path: Path | str) -> str:
    return unzipped_name(path).suffix.lower()
