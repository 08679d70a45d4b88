"""A result or a sweep at a glance: one screen for `print`, and as little for a notebook."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from io import StringIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from circuiteval.core import counted, listed, printable
from circuiteval.reporting import formatting, sweep_view
from circuiteval.results import Metric, Result, scope_of
from circuiteval.results.sweep import Sweep

LINES, COLUMNS = 40, 100
GAP = "  "
PARAGRAPH_LINES = 3  # what is longer, such as an error, is cut
MOST_SETTINGS = 5
LONGEST_SETTING = 12  # characters of a column's heading
MARKS = {"*": "borderline", "†": "uninformative", "↳": "a companion of the gate above"}


@dataclass(frozen=True)
class Glance:
    title: str
    above: list[str]
    headings: list[str]
    rows: list[tuple[Metric, list[str]]]  # each with a metric that stands for it
    key: str
    caveats: list[str]
    rest: str  # how to see what isn't shown

    def text(self) -> str:
        above = [line for each in [self.title, *self.above] for line in _wrapped(each)]
        below = [*_wrapped(self.key), *_wrapped(self.rest)]
        room = LINES - len(above) - len(below) - 3  # the headings, and a blank line on each side of the table
        rows = _most_telling(self.rows, room if len(self.rows) <= room else room - 1)
        cut = [f"… and {counted(len(self.rows) - len(rows), 'more row')}"] if len(rows) < len(self.rows) else []
        table = ["", *_aligned([self.headings, *rows]), *cut, ""] if rows else []
        return "\n".join([*above, *table, *below])

    def html(self) -> str:
        def tagged(tag: str, texts: Iterable[str], style: str = "") -> str:
            return "".join(f"<{tag}{style}>{escape(printable(text))}</{tag}>" for text in texts if text or style)

        left = ' style="text-align: left"'
        rows = _most_telling(self.rows, LINES)
        body = "".join(f"<tr>{tagged('td', row, left)}</tr>" for row in rows)
        table = f"<table><thead><tr>{tagged('th', self.headings, left)}</tr></thead><tbody>{body}</tbody></table>"
        cut = f"{counted(len(self.rows) - len(rows), 'more row')} didn't fit. " if len(rows) < len(self.rows) else ""
        caveats = f"<summary>{counted(len(self.caveats), 'caveat')}</summary><ul>{tagged('li', self.caveats)}</ul>"
        parts = [
            f"<p>{tagged('b', [self.title])}</p>{tagged('p', self.above)}",
            table if rows else "",
            f"<p>{tagged('small', [f'{cut}{self.key} {self.rest}'.strip()])}</p>",
            f"<details>{caveats}</details>" if self.caveats else "",
        ]
        # These classes stop Jupyter from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def run_glance(result: Result) -> Glance:
    shown = formatting.featured(result)
    claims = [f"{claim.name.capitalize()}: {claim.verdict}." for claim in result.claims]
    flags = sum(len(info.flagged) for info in result.protocols.values())
    above = [
        "" if result.status == "ok" else f"This run didn't finish. {formatting.why_unfinished(result)}",
        " ".join(scope_of(result)[:1]),
        " ".join(claims),
        f"The protocols raised {counted(flags, 'flag')}: see .protocols[NAME].flagged." if flags else "",
    ]
    columns = {
        "metric": [formatting.name_of(metric) for metric in shown],
        "value": ["undefined" if m.verdict == "undefined" else formatting.value_of(m) for m in shown],
        "95% interval": [formatting.interval_of(metric) for metric in shown],
        "random sets": [formatting.brief_baseline(metric.baseline) if metric.baseline else "" for metric in shown],
        "passes at": [formatting.threshold_of(metric).removeprefix("in ") for metric in shown],
        "verdict": [formatting.verdict_of(metric) if metric.threshold else "" for metric in shown],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = list(zip(shown, map(list, zip(*columns.values(), strict=True)), strict=True))
    caveats = formatting.caveats(result) + [remark for each in result.claims if each.gates for remark in each.remarks]
    rest = [f".to_frame() has all {counted(len(result.metrics), 'metric')}"] if result.metrics else []
    rest += [f".caveats has {counted(len(result.caveats), 'caveat')}"] if result.caveats else []
    rest += [".plot() draws the figures"] if result.metrics else []
    key = _marks(shown)
    if any(m.baseline and m.baseline.prompts not in (None, m.n) for m in shown):
        key += " The random sets may have run on fewer prompts."
    key += " An undefined metric's .note says why." if any(m.verdict == "undefined" for m in shown) else ""
    title = ", ".join([formatting.subject(result), *formatting.facts(result)])
    return Glance(title, above, list(columns), rows, key.strip(), caveats, f"{listed(rest)}." if rest else "")


def sweep_glance(sweep: Sweep) -> Glance:
    every, settings = sweep_view.rows(sweep), sweep.settings[:MOST_SETTINGS]
    rows = [(row.metrics[0], [row.name, *map(_cell, row.cells[:MOST_SETTINGS])]) for row in every]
    above = [
        " ".join(sweep_view.unfinished(sweep)),
        " ".join(f"{claim}." for claim in sweep_view.claims(sweep)),
        f"These are the first {len(settings)} of {len(sweep.settings)} settings." if settings != sweep.settings else "",
    ]
    headings = ["metric", *(sweep_view.tail(", ".join(each), LONGEST_SETTING) or "all jobs" for each in settings)]
    named = f" or sweep[{settings[0][0]!r}]" if len(sweep.axes) == 1 and len(sweep) == len(sweep.settings) else ""
    rest = f".to_frame() has every metric with its intervals and random sets. A job's result is sweep[0]{named}."
    key = _marks([metric for row in every for metric in row.metrics])
    caveats = list(map(str, sweep_view.remarks(sweep, formatting.caveats)))
    title = f"{sweep_view.title(sweep)} ({counted(len(sweep), 'job')})"
    return Glance(title, above, headings, rows, key, caveats, rest)


def run_line(result: Result) -> str:
    counts = Counter(result.verdicts.values())
    outcome = ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if verdict != "info")
    outcome = (outcome or counted(len(result.metrics), "metric")) if result.status == "ok" else result.status
    return _line("Result", formatting.subject(result), outcome)


def sweep_line(sweep: Sweep) -> str:
    return _line("Sweep", sweep_view.title(sweep), counted(len(sweep), "job"))


def _line(kind: str, title: str, outcome: str) -> str:
    return f"<{kind}: {_clipped(title, COLUMNS - len(kind) - len(outcome) - 6)}; {outcome}>"


def _cell(metrics: Sequence[Metric]) -> str:
    if len(metrics) != 1:
        return "jobs differ" if metrics else "-"
    (metric,) = metrics
    if metric.verdict == "undefined":
        return "undefined"
    return f"{formatting.value_of(metric)} {formatting.verdict_of(metric) if metric.threshold else ''}".strip()


def _marks(metrics: Sequence[Metric]) -> str:
    used = "".join(formatting.marks_of(metric) + ("↳" if metric.companion_of else "") for metric in metrics)
    meanings = [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in used]
    return f"{', '.join(meanings)}." if meanings else ""


def _most_telling(rows: Sequence[tuple[Metric, list[str]]], room: int) -> list[list[str]]:
    """The gates and the user's normalized metrics, and then each protocol's other metrics in turn."""
    taken: Counter[str] = Counter()
    ranks = []
    for metric, _ in rows:
        first = metric.is_gate or (formatting.is_custom(metric) and metric.id.endswith(".normalized"))
        taken[metric.protocol] += not first
        ranks.append(0 if first else taken[metric.protocol])
    kept = sorted(range(len(rows)), key=ranks.__getitem__)[:room]
    return [rows[i][1] for i in sorted(kept)]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Only the first column gives way, so that no number is cut."""
    widths = [max(cell_len(printable(cell)) for cell in column) for column in zip(*rows, strict=True)]
    widths[0] = min(widths[0], max(COLUMNS - sum(widths[1:]) - len(GAP) * len(widths[1:]), len("metric")))
    return [GAP.join(map(_clipped, row, widths, [True] * len(row))).rstrip() for row in rows]


def _clipped(text: str, width: int, pad: bool = False) -> str:
    line = Text(printable(text).replace("\n", " "))
    line.truncate(width, overflow="ellipsis", pad=pad)
    return line.plain


def _wrapped(text: str) -> list[str]:
    if not text:
        return []
    console = Console(file=StringIO(), force_jupyter=False)
    lines = [line.plain.rstrip() for line in Text(printable(text).replace("\n", " ")).wrap(console, COLUMNS)]
    return [*lines[: PARAGRAPH_LINES - 1], _clipped(" ".join(lines[PARAGRAPH_LINES - 1 :]), COLUMNS)][: len(lines)]
