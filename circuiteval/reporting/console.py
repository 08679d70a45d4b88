"""Printing in which users' text stays text: no markup, and no control characters."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from circuiteval.core import printable

WIDTH = 100
STYLES = {
    **dict.fromkeys(("pass", "supported"), "green"),
    **dict.fromkeys(("fail", "not_supported"), "red"),
    **dict.fromkeys(("undefined", "inconclusive"), "yellow"),
    "info": "dim",
}


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    made.width = min(made.width, WIDTH) if made.is_terminal else WIDTH
    return made


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str, style: str = "", stderr: bool = False) -> None:
    """One line that is never broken, so that a path or a command in it can be copied."""
    console(stderr).print(plain(text, style), soft_wrap=True)


def say_lines(lines: Iterable[Text]) -> None:
    """Lines that are already laid out."""
    console().print(Text("\n").join(lines), soft_wrap=True)


def paragraph(text: str, style: str = "") -> None:
    say(textwrap.fill(text, console().width), style)


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow", stderr=True)


def say_error(text: str) -> None:
    say(f"Error: {text}", "red", stderr=True)
