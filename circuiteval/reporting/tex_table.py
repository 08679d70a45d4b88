"""The verdicts as a booktabs table. Each value keeps its intervals and its random baseline."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from circuiteval.core import InputError, counted, unknown
from circuiteval.reporting import formatting, sweep_view
from circuiteval.reporting.tex_text import escaped, with_definitions
from circuiteval.results import Metric, Result, scope_of
from circuiteval.results.controls import KINDS_OF_SET
from circuiteval.results.sweep import Sweep

# Shares of the text's width, so that the table fits whatever that is.
WIDTHS = (0.25, 0.115, 0.2, 0.265, 0.125)
MOST_LINES = 40  # in one table: a float can't break across pages
METRIC_CHARACTERS = 20  # about, on a line of the first column
SUBSET = "‡\u00a0The random sets ran on a subset of the prompts, and p compares them with this value on that subset."
SIGNS = {"inf": r"\infty", "±": r"\pm", "≥": r"\geq", "≤": r"\leq", ", ": r",\allowbreak "}

Cell = list[str]  # its lines, as LaTeX


@dataclass(frozen=True)
class Block:
    """Rows that stay in one table, with space above them."""

    source: list[str]
    lines: int
    metrics: list[Metric]


def run_table(result: Result, ids: Sequence[str] | None = None) -> str:
    shown = formatting.featured(result) if ids is None else [result.metric(each) for each in _checked(ids)]
    blocks = [_block([(_name(metric), metric)]) for metric in shown]
    about = [f"{formatting.subject(result)}{''.join(f', {fact}' for fact in formatting.facts(result))}."]
    about += scope_of(result)[:1]
    if result.status != "ok":
        about.append("The run didn't finish, and the protocols that it didn't reach are missing.")
    return _tables(blocks, about, "Metric")


def sweep_table(sweep: Sweep, ids: Sequence[str] | None = None) -> str:
    rows = sweep_view.rows(sweep, None if ids is None else _checked(ids))
    if missing := [row.id for row in rows if not row.metrics]:
        raise unknown("metric", missing[0], {metric.id for result in sweep.results for metric in result.metrics})
    blocks = []
    for row in rows:
        heading = rf"\emph{{{_name(row.metrics[0])}}}" + (f": {escaped(row.outcome)}" if row.outcome else "")
        cells = zip(sweep.settings, row.cells, strict=True)
        labelled = [(escaped(", ".join(s) or "all jobs"), metric) for s, cell in cells for metric in cell or (None,)]
        at_once = MOST_LINES // 3
        blocks += [_block(labelled[start : start + at_once], heading) for start in range(0, len(labelled), at_once)]
    about = [f"{sweep_view.title(sweep)}."]
    if sweep.failed:
        about.append(f"{len(sweep.failed)} of the {counted(len(sweep.results), 'job')} didn't finish.")
    return _tables(blocks, about, escaped(", ".join(["Metric", *sweep.axes])))


def _checked(ids: Sequence[str]) -> Sequence[str]:
    if not isinstance(ids, list | tuple) or not ids or not all(isinstance(each, str) for each in ids):
        raise InputError("metrics must be a list of ids, such as ['FAITH.faithfulness'].")
    return ids


def _tables(blocks: Sequence[Block], about: Sequence[str], first_heading: str) -> str:
    if not blocks:
        raise InputError("There is no table to make, since no protocol gave a metric.")
    parts: list[list[Block]] = [[]]
    for block in blocks:
        if parts[-1] and sum(each.lines for each in [*parts[-1], block]) > MOST_LINES:
            parts.append([])
        parts[-1].append(block)
    key = _key([metric for block in blocks for metric in block.metrics])
    captions = [" ".join([*about, *key]), *[f"{about[0]} Continued."] * (len(parts) - 1)]
    tables = [
        _table(part, caption, f"tab:verdicts{f'-{number}' if number > 1 else ''}", first_heading)
        for number, (part, caption) in enumerate(zip(parts, captions, strict=True), 1)
    ]
    return "% Needs \\usepackage{booktabs}.\n" + with_definitions("\n".join(tables))


def _table(blocks: Sequence[Block], caption: str, label: str, first_heading: str) -> str:
    columns = "".join(rf"p{{{width}\linewidth}}" for width in WIDTHS)
    headings = [[first_heading], ["Value"], [r"95\% interval"], ["Random sets"], ["Verdict"]]
    body = "\n\\addlinespace[2pt]\n".join("\n".join(block.source) for block in blocks)
    lines = [
        r"\begin{table*}[tp]",
        rf"\caption[Verdicts]{{{escaped(caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.005\linewidth}",
        rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
        *(r"\toprule", _row(headings), r"\midrule", body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _key(metrics: Sequence[Metric]) -> Iterator[str]:
    if any(metric.ci_templates for metric in metrics):
        yield "The first interval is over prompts, and the second across templates."
    if any(random.sets for metric in metrics for random in metric.baselines):
        yield "Random sets are random circuits of the same size, with their mean ± SD."
    if any(metric.threshold for metric in metrics):
        yield "Below each verdict are the values that pass."
    yield from filter(None, [formatting.legend(metrics)])
    if any(map(_on_subset, metrics)):
        yield SUBSET


def _block(rows: Sequence[tuple[str, Metric | None]], heading: str | None = None) -> Block:
    across = rf"\multicolumn{{{len(WIDTHS)}}}{{@{{}}p{{\linewidth}}@{{}}}}"
    source = [rf"{across}{{{heading}}} \\"] if heading else []
    lines = len(source)
    for label, metric in rows:
        cells = _cells(metric) if metric else [["no result"], [], [], []]
        source.append(_row([[rf"\quad {label}" if heading else label], *cells]))
        lines += max(-(-len(re.sub(r"\\[a-z]+|[{}]", "", label)) // METRIC_CHARACTERS), *map(len, cells))
    return Block(source, lines, [metric for _, metric in rows if metric])


def _row(cells: Sequence[Cell]) -> str:
    return r"\raggedright " + " & ".join(r" \newline ".join(cell) for cell in cells) + r" \\"


def _name(metric: Metric) -> str:
    return escaped(formatting.name_of(metric)).replace(".", r".\allowbreak{}", 1)


def _cells(metric: Metric) -> list[Cell]:
    value = ["undefined" if metric.verdict == "undefined" else _math(formatting.value_of(metric))]
    value += [rf"$({_figures(formatting.number(each))})^\ddagger$" for each in _on_subset(metric)]
    intervals = "\n".join(formatting.intervals_of(metric)).rstrip().split("\n")
    verdict = [] if metric.threshold is None else [escaped(formatting.verdict_of(metric)), _threshold(metric)]
    return [value, [_math(each) if each else "--" for each in intervals], list(_random(metric)) or ["--"], verdict]


def _on_subset(metric: Metric) -> list[float]:
    """The circuit's value on the random sets' prompts, where those were fewer."""
    fewer = [random for random in metric.baselines if random.sets and random.prompts not in (None, metric.n)]
    return list(dict.fromkeys(random.circuit_value for random in fewer if random.circuit_value is not None))


def _random(metric: Metric) -> Iterator[str]:
    for random in [random for random in metric.baselines if random.sets]:
        if random.match:
            yield f"{KINDS_OF_SET[random.match]}:"
        if random.mean is not None:
            yield _math(" ± ".join(formatting.number(each) for each in (random.mean, random.sd) if each is not None))
        p = [] if random.p is None else [_math(f"p = {formatting.number(random.p)}")]
        count = f"{sum(random.passes)}/{random.sets} pass" if random.passes else counted(random.sets, "set")
        yield ", ".join([*p, count])


def _threshold(metric: Metric) -> str:
    return _math(formatting.threshold_of(metric).removeprefix("in "))


def _math(text: str) -> str:
    return text if text.isalpha() else f"${_figures(text)}$"


def _figures(text: str) -> str:
    """Numbers as `formatting` writes them, for math mode."""
    for sign, command in SIGNS.items():
        text = text.replace(sign, command)
    return re.sub(r"(?<=\d)e\+?(-?)0*(\d+)", r"{\\cdot}10^{\1\2}", text)
