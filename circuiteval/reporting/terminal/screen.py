"""One screen of text, laid out for a terminal, for `print` and for a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from io import StringIO

from rich.console import Console
from rich.text import Text

from circuiteval.core import counted, printable
from circuiteval.reporting.console import STYLES, WIDTH, console, plain
from circuiteval.reporting.prose.claims import Statement
from circuiteval.reporting.prose.run_view import Listing
from circuiteval.results import Metric

MOST_LINES = 42
GAP = "  "
PARAGRAPH_LINES = 6  # what is longer, such as an error, is cut
SPARE_COLUMN = "passes at"  # dropped in a narrow terminal


@dataclass(frozen=True)
class Screen:
    title: str
    introduction: list[str]
    claims: list[Statement]
    outdated: list[str]  # the warning, if the claims were stored under other rules
    claims_legend: list[str]
    headings: list[str]
    rows: list[list[Text]]
    legend: str
    notes: list[str]  # the caveats, and why a figure is missing; most important first
    most_lines: int
    footer: str  # how to see what isn't shown
    listings: list[Listing] = field(default_factory=list)

    def lines(self, width: int = WIDTH) -> list[Text]:
        """Return the lines for a terminal. Notes are cut to fit `most_lines`, and are then counted."""
        head = [*_wrapped(plain(self.title, "bold"), width), *_paragraphs(self.introduction, width)]
        claims = [line for each in self.claims for line in _statement(each, width)]
        claims += _paragraphs(self.outdated, width, "yellow")
        claims += _paragraphs(self.claims_legend, width, "dim")
        legend = _paragraphs([self.legend], width, "dim")
        table = _table(self.headings, self.rows, width) + legend if self.rows else []
        lines = [line for part in (head, claims, table) if part for line in [Text(), *part]][1:]
        footer = _paragraphs([self.footer], width, "dim")
        notes = self._notes(self.most_lines - len(lines) - len(footer), width)
        listings = [line for each in self.listings for line in _listing(each, width)]
        return [*lines, *listings, *notes, *footer]

    def print(self) -> None:
        console().print(Text("\n").join(self.lines(console().width)), soft_wrap=True)

    def text(self) -> str:
        return "\n".join(line.plain for line in self.lines())

    def html(self) -> str:
        left = ' style="text-align: left"'
        claims = "".join(
            f"<p>{_tagged('b', [heading])} {_tagged('span', [text])}</p>{_tagged('pre', [command])}"
            for heading, _, text, command in self.claims
        )
        body = "".join(f"<tr>{_tagged('td', row, left)}</tr>" for row in self.rows)
        table = f"<table><thead><tr>{_tagged('th', self.headings, left)}</tr></thead><tbody>{body}</tbody></table>"
        notes = f"<summary>{counted(len(self.notes), 'note')}</summary><ul>{_tagged('li', self.notes)}</ul>"
        small_print = " ".join(filter(None, [*self.claims_legend, self.legend, self.footer]))
        parts = [
            f"<p>{_tagged('b', [self.title])}</p>{_tagged('p', self.introduction)}",
            claims + _tagged("p", self.outdated),
            table if self.rows else "",
            f"<p>{_tagged('small', [small_print])}</p>",
            *map(_listing_html, self.listings),
            f"<details open>{notes}</details>" if self.notes else "",
        ]
        # These classes stop Jupyter from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _notes(self, room: int, width: int) -> list[Text]:
        bullets = [_wrapped(Text(f" - {printable(note)}"), width, indent=3, most=None) for note in self.notes]
        shown = len(bullets)
        while shown and 1 + sum(map(len, bullets[:shown])) + (shown < len(bullets)) > room:
            shown -= 1
        lines = [line for bullet in bullets[:shown] for line in bullet]
        if cut := len(bullets) - shown:
            more = counted(cut, "more note" if shown else "note")
            lines.append(Text(f" - {more} didn't fit here. The report has all.", "yellow"))
        return [Text(), *lines] if shown else lines


def value_cell(metric: Metric, text: str) -> Text:
    return plain("undefined", STYLES["undefined"]) if metric.verdict == "undefined" else plain(text)


def clipped(text: str, width: int, pad: bool = False) -> str:
    line = Text(printable(text).replace("\n", " "))
    line.truncate(width, overflow="ellipsis", pad=pad)
    return line.plain


def _statement(statement: Statement, width: int) -> list[Text]:
    """Wrap a statement, but not its command, so that the command can be copied."""
    text = Text.assemble((printable(statement.heading), f"bold {STYLES[statement.outcome]}"), " ")
    command = [plain(f"  {statement.command}", "cyan")] if statement.command else []
    return _wrapped(text + printable(statement.text), width, indent=2) + command


def _listing(listing: Listing, width: int) -> list[Text]:
    """Return the first of a listing's sentences under its heading, and a count of the others."""
    if not (shown := listing.lines[: listing.on_screen]):
        return []
    bullets = [line for text in shown for line in _wrapped(Text(f" - {printable(text)}"), width, indent=3)]
    if more := len(listing.lines) - len(shown):
        bullets.append(Text(f" - The report has {more} more.", "dim"))
    return [Text(), plain(listing.heading, "bold"), *bullets]


def _listing_html(listing: Listing) -> str:
    """Return the sentences that a terminal would print, with the others folded."""
    shown = listing.lines[: listing.on_screen]
    others = listing.lines[listing.on_screen :]
    first = f"<p>{_tagged('b', [listing.heading])}</p><ul>{_tagged('li', shown)}</ul>" if shown else ""
    summary = _tagged("summary", [f"{len(others)} more" if shown else listing.heading])
    return first + (f"<details>{summary}<ul>{_tagged('li', others)}</ul></details>" if others else "")


def _paragraphs(texts: Iterable[str], width: int, style: str = "") -> list[Text]:
    return [line for text in texts if text for line in _wrapped(plain(text, style), width)]


def _wrapped(text: Text, width: int, indent: int = 0, most: int | None = PARAGRAPH_LINES) -> list[Text]:
    text.plain = text.plain.replace("\n", " ")
    first, *others = text.wrap(Console(file=StringIO(), force_jupyter=False), width - indent)
    lines = [first, *(Text(" " * indent) + line for line in others)]
    for line in lines:
        line.rstrip()
    if most and len(lines) > most:
        lines[most - 1].truncate(width - 1)
        lines[most - 1].append("…")
    return lines[:most]


def _table(headings: Sequence[str], rows: Sequence[Sequence[Text]], width: int) -> list[Text]:
    columns = [list(column) for column in zip(map(plain, headings), *rows, strict=True)]
    widths = [max(cell.cell_len for cell in column) for column in columns]
    excess = sum(widths) + len(GAP) * (len(widths) - 1) - width
    if excess > 0 and width < WIDTH and SPARE_COLUMN in headings:
        del columns[headings.index(SPARE_COLUMN)]
        excess -= widths.pop(headings.index(SPARE_COLUMN)) + len(GAP)
    # Only the first column is narrowed, so that no number is cut.
    widths[0] = max(widths[0] - max(excess, 0), len(headings[0]))
    lines = []
    for number, row in enumerate(zip(*columns, strict=True)):
        cells = (Text(clipped(cell.plain, room, pad=True), cell.style) for cell, room in zip(row, widths, strict=True))
        lines.append(Text(GAP, style="" if number else "dim").join(cells))
        lines[-1].rstrip()
    return lines


def _tagged(tag: str, texts: Iterable[object], style: str = "") -> str:
    return "".join(f"<{tag}{style}>{escape(printable(text))}</{tag}>" for text in texts if text or style)
