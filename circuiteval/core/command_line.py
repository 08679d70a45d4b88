"""Writing the command lines that are shown to users. They are printed, and never read back."""

import re
import shlex
from collections.abc import Iterable

from circuiteval.core.schema import Kind

PROGRAM = ("python", "-m", "circuiteval")
BEFORE_INTERPOLATION = re.compile(r"(?<!\\)(\\*)\$\{")


def command_line(arguments: Iterable[str]) -> str:
    """Return one line for a shell, whatever the arguments hold."""
    return " ".join(map(_shell_word, [*PROGRAM, *arguments]))


def spelled_value(value: object, kind: Kind | None = None) -> str:
    """Return the value of a setting of this kind, written so that the command line gives it back."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{name}:{spelled_value(each)}' for name, each in value.items())}}}"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if kind is Kind.TEXT and value != "null" and not value.startswith(("'", '"')):
        return value
    text = value if kind is Kind.TEXT else escaped(value)
    # Hydra's quoting: a backslash is special only before the quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (found[2] and '\\"'), text) + '"'


def escaped(text: str) -> str:
    """Escape each `${`, so that OmegaConf takes none for an interpolation."""
    return BEFORE_INTERPOLATION.sub(lambda found: found[1] * 2 + "\\${", text)


def unescaped(text: str) -> str:
    return BEFORE_INTERPOLATION.sub(lambda found: found[1][: len(found[1]) // 2] + "${", text)


def _shell_word(word: str) -> str:
    """Quote a word for a shell, in the form `$'...'` where it holds a character that can't be printed."""
    if word.isprintable():
        return shlex.quote(word)
    known = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "!": "\\041"}
    spelled = (known.get(c) or (c if c.isprintable() else "".join(f"\\{b:03o}" for b in c.encode())) for c in word)
    return f"$'{''.join(spelled)}'"
