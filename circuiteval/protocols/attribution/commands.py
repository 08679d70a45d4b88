"""The command that repeats a follow-up, as one line for a shell."""

import re
import shlex
from collections.abc import Mapping

from circuiteval import catalogue
from circuiteval.protocols.framework.context import RunContext

LITERAL_KEYS = ("prompt", "answer", "subject", "question", "reply", "anchor")  # the command line parses the others
SELECTING = ("path", "follow_up")  # which cases are run, and not how


def with_command(text: str, context: RunContext, protocol: str, settings: Mapping[str, object]) -> str:
    """A flag, with the command on its second line. A model that the caller loaded has no command."""
    if context.model_overrides is None:
        return text
    defaults = catalogue.option("protocol", protocol)
    own = [
        f"protocol.{key}={_value(key, value)}"
        for key, value in settings.items()
        if key not in SELECTING and value != defaults[key]
    ]
    words = ["python", "-m", "circuiteval", f"+protocol={protocol}", *context.model_overrides, *own]
    return f"{text}\n{' '.join(map(_shell_word, words))}"


def _value(key: str, value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    if key in LITERAL_KEYS and value != "null" and not value.startswith(("'", '"')):
        return value
    # Hydra's quoting: a backslash is special only before the quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + '\\"' * bool(found[2]), value) + '"'


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    known = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "!": "\\041"}
    escaped = (known.get(c) or (c if c.isprintable() else "".join(f"\\{b:03o}" for b in c.encode())) for c in word)
    return f"$'{''.join(escaped)}'"
