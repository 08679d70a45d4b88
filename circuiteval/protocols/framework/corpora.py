"""Plain texts and word lists, built in or the user's own."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from circuiteval.core import DATA, InputError
from circuiteval.files.reading import read_json, read_text, read_yaml
from circuiteval.models import Tokenizer
from circuiteval.prompts import MIN_GROUP, Tokens

WORD = re.compile(r"\w+(?:'\w+)?")


def read_lines(path: str | None, built_in: str) -> list[str]:
    """Return the lines that aren't blank, of the user's file or else of the built-in one."""
    file = _file(path, built_in)
    if file.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml"):
        raise InputError(f"{file} would be read as plain lines, markup and all. Give a .txt file with a text a line.")
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    if len(lines) < MIN_GROUP:
        raise InputError(f"{file} has {len(lines)} texts. Give {MIN_GROUP} or more, one on each line.")
    return lines


def read_groups(path: str | None, built_in: str) -> dict[str, list[str]]:
    """Return each group's texts or words by its name, from the user's file or else the built-in one."""
    file = _file(path, built_in)
    data = read_json(file) if file.suffix.lower() == ".json" else read_yaml(file)
    if not isinstance(data, dict) or not data:
        raise InputError(f"{file} must map each name to a list of texts.")
    for name, texts in data.items():
        if not (isinstance(texts, list) and texts and all(isinstance(text, str) and text.strip() for text in texts)):
            raise InputError(f"In {file}, {name!r} must be a list of texts. Quote a text that holds a colon.")
    return {name: [text.strip() for text in texts] for name, texts in data.items()}


def contain_any(sentences: Sequence[str], phrases: Sequence[str]) -> np.ndarray:
    """Tell for each sentence whether it contains one of the words or phrases, whole and in any case."""
    wanted = [_spaced(phrase) for phrase in phrases]
    return np.array([any(phrase in words for phrase in wanted) for words in map(_spaced, sentences)])


def encode_texts(texts: Sequence[str], tokenizer: Tokenizer) -> list[Tokens]:
    """Return each text's tokens, and refuse a text that is too long for the model."""
    encoded = [tokenizer.encode(text) for text in texts]
    for text, tokens in zip(texts, encoded, strict=True):
        if len(tokens) > tokenizer.n_ctx:
            raise InputError(
                f"The text {text[:40]!r} has {len(tokens)} tokens, and the model reads {tokenizer.n_ctx}. Shorten it."
            )
    return encoded


def _spaced(text: str) -> str:
    words = WORD.findall(text.casefold().replace("’", "'"))
    return f" {' '.join(words)} "


def _file(path: str | None, built_in: str) -> Path:
    return DATA / "texts" / built_in if path is None else Path(path).expanduser()
