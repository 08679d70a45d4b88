"""The value of an override, between what users type and Hydra's grammar. Prompts and paths stay as they were typed."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from circuiteval.circuits.readers.spelling import ARROW
from circuiteval.config import key_kind
from circuiteval.core import InputError
from circuiteval.core.command_line import escaped, unescaped
from circuiteval.core.schema import PATH_KINDS, Kind
from circuiteval.files.json_text import check_nesting, too_deep

LIST_ENTRY = re.compile(r"""\s*'[^']*'|\s*"[^"]*"|[^\[\],]+""")


def parse_override(text: str) -> Override:
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
        check_nesting(override.value())
        return override
    except RecursionError:
        raise InputError(f"{text.partition('=')[0].lstrip('+')}: {too_deep()}") from None
    except HydraException:
        raise InputError(
            f"Can't read the override {text.lstrip('+')!r}. Write KEY=VALUE, and quote a value that holds "
            "commas, brackets or other signs: \"KEY='VALUE'\"."
        ) from None


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Return text in Hydra's grammar, so that nothing in it is parsed or interpolated."""
    return quoted(escaped(text))


def for_hydra(key: str, value: str, multirun: bool) -> str:
    """Return a typed value in Hydra's grammar, quoted as far as its key's kind asks."""
    kind = key_kind(key)
    if value == "null":
        return value
    if kind is Kind.TEXT:
        texts = _in_quotes(value)
        return ",".join(map(literal, texts if len(texts) == 1 or (texts and multirun) else [value]))
    if kind in PATH_KINDS:
        return _path(value)
    if kind is Kind.COMPONENTS:
        # Hydra's grammar has no place for an arrow.
        return LIST_ENTRY.sub(lambda entry: _edge(entry[0]), value)
    return value if _parsed(value) or value.startswith(("[", "{")) else literal(value)


def folder_for_hydra(value: str) -> str:
    """Return an output folder in Hydra's grammar. It is never swept."""
    if _exists(value):
        return literal(value)
    return value if len(_in_quotes(value)) == 1 else quoted(value)


def as_typed(key: str, value: str) -> str:
    """Return the plainest way to type one job's value, which `for_hydra` turns into the same again."""
    texts = _in_quotes(value)
    if len(texts) != 1:
        return value
    text = unescaped(texts[0])
    if for_hydra(key, text, multirun=False) == quoted(texts[0]):
        return text
    return quoted(text) if key_kind(key) is Kind.TEXT else value


def meant(value: str) -> str:
    """Return one job's value, without the quotes and escapes that Hydra needs."""
    texts = _in_quotes(value)
    return unescaped(texts[0]) if len(texts) == 1 else value


def _path(value: str) -> str:
    """Quote what names a file or folder, whatever signs it holds. Anything else may be a sweep or use `${}`."""
    for paths in ([value], value.split(",")):
        if all(map(_exists, paths)):
            return ",".join(map(literal, paths))
    if value.startswith("["):
        return LIST_ENTRY.sub(lambda entry: literal(entry[0].strip()) if _exists(entry[0].strip()) else entry[0], value)
    parsed = _parsed(value)
    return value if parsed and (parsed.is_sweep_override() or _in_quotes(value) or value[:1] == "{") else quoted(value)


def _edge(entry: str) -> str:
    return quoted(entry.strip()) if ARROW.search(entry) and not _in_quotes(entry.strip()) else entry


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _parsed(value: str) -> Override | None:
    try:
        return parse_override(f"key={value}")
    except InputError:
        return None


def _in_quotes(value: str) -> list[str]:
    """Return the texts of a value that is nothing but quoted texts, with commas between them."""
    parsed = _parsed(value) if value.startswith(("'", '"')) else None
    if parsed is None:
        return []
    if not parsed.is_sweep_override():
        return [str(parsed.value())]
    parts = list(parsed.sweep_iterator())
    texts = [part.text for part in parts if isinstance(part, QuotedString)]
    return texts if len(texts) == len(parts) else []
