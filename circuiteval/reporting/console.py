"""Printing in which users' text stays text: no markup, and no control characters."""

import textwrap
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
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
    """Print one line without wrapping it, so that a path or a command in it can be copied."""
    console(stderr).print(plain(text, style), soft_wrap=True)


def say_legend(*sentences: str) -> None:
    say(textwrap.fill(" ".join(filter(None, sentences)), console().width), "dim")


def say_list(heading: str, lines: Iterable[str]) -> None:
    """Print a heading and a bullet for each line, or nothing if there are no lines."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(" -", plain(line))
    if grid.row_count:
        say(f"\n{heading}", "bold")
        console().print(grid)


def new_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(plain(heading), overflow="fold", justify="right" if heading == "value" else "left")
    return table


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow", stderr=True)


def say_error(text: str) -> None:
    say(f"Error: {text}", "red", stderr=True)
