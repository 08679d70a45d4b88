"""The verdicts as a booktabs table. Each value keeps its intervals and its random baseline."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil

from circuiteval.core import InputError, counted, unknown
from circuiteval.reporting.latex.claims import claims_tables
from circuiteval.reporting.latex.escaping import escaped, with_definitions
from circuiteval.reporting.prose import formatting, summary, sweep_view
from circuiteval.results import Metric, Result, scope_of
from circuiteval.results.sweep import Sweep

# Shares of the text's width, so that the table fits whatever that is. The first column has what the others leave.
COLUMNS = {"Value": 0.115, r"95\% interval": 0.195, "Random sets": 0.285, "Verdict": 0.12}
WHOLE_WIDTH = 0.955  # without the gaps
MOST_LINES = 34  # in one table: a float can't break across pages
NAME_CHARACTERS, LINE_CHARACTERS = 20, 80  # about, on a line of the first column and of the whole table
KINDS = {"uniform": "uniform", "layer": "by layer"}
SUBSET = "‡\u00a0The random sets ran on a subset of the prompts, and p compares them with this value on that subset."
SIGNS = {"inf": r"\infty", "±": r"\pm", "≥": r"\geq", "≤": r"\leq", ", ": r",\allowbreak "}

Cell = list[str]  # its lines, as LaTeX


@dataclass(frozen=True)
class Row:
    label: str
    cells: dict[str, Cell]  # by heading
    note: str = ""

    @property
    def lines(self) -> int:
        printed = re.sub(r"\\[a-z]+|[\\{}]", "", self.label)
        tallest = max(ceil(len(printed) / NAME_CHARACTERS), *map(len, self.cells.values()))
        return tallest + ceil(len(self.note) / LINE_CHARACTERS)


@dataclass(frozen=True)
class Block:
    """Rows that stay in one table, with space above them."""

    rows: list[Row]
    metrics: list[Metric]
    heading: str = ""  # stands above the first of a table's blocks that have it


def run_table(result: Result, ids: Sequence[str] | None = None) -> str:
    shown = formatting.featured(result) if ids is None else [result.metric(each) for each in _checked(ids)]
    groups: list[list[Metric]] = []
    for metric in shown:
        if groups and metric.companion_of == groups[-1][0].id:
            groups[-1].append(metric)
        else:
            groups.append([metric])
    prompts = result.provenance.get("prompts_n")
    blocks = [
        Block([_row_of(_name(metric), metric, prompts) for metric in group], group, _verdict(result, group[0]))
        for group in groups
    ]
    about = [f"{', '.join([formatting.subject(result), *formatting.facts(result)])}."]
    about += scope_of(result)[:1]
    if result.status != "ok":
        about.append("The run didn't finish, and the protocols that it didn't reach are missing.")
    claims = summary.statements([replace(claim, next_step=None) for claim in result.claims]) if ids is None else []
    caption = " ".join(filter(None, [about[0], summary.key(result.claims), *summary.outdated(result)]))
    return _document([*claims_tables(claims, caption), *_tables(blocks, about, "Metric")])


def sweep_table(sweep: Sweep, ids: Sequence[str] | None = None) -> str:
    rows = sweep_view.rows(sweep, None if ids is None else _checked(ids))
    if missing := [row.id for row in rows if not row.metrics]:
        raise unknown("metric", missing[0], {metric.id for result in sweep.results for metric in result.metrics})
    sizes = {result.provenance.get("prompts_n") for result in sweep if result.protocols}
    prompts = sizes.pop() if len(sizes) == 1 else None
    blocks = []
    for row in rows:
        heading = rf"\emph{{{_name(row.metrics[0])}}}" + (f": {escaped(row.outcome)}" if row.outcome else "")
        for setting, cell in zip(sweep.settings, row.cells, strict=True):
            label = rf"\quad {escaped(', '.join(setting) or 'all jobs')}"
            shown = [_row_of(label, metric, prompts) for metric in cell] or [Row(label, {"Value": ["no result"]})]
            blocks.append(Block(shown, list(cell), heading))
    facts = [formatting.facts(result) for result in sweep if result.protocols]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)] if facts else []
    about = [f"{', '.join([sweep_view.title(sweep), *shared])}."]
    if sweep.failed:
        about.append(f"{len(sweep.failed)} of the {counted(len(sweep.results), 'job')} didn't finish.")
    about += [f"{'; '.join(sweep_view.survivals(sweep))}."] if sweep.protocols and ids is None else []
    claims = sweep_view.claims(sweep, every=True, advice=False) if ids is None else []
    opening = claims_tables(claims, " ".join([about[0], sweep_view.claims_key(sweep), *sweep_view.outdated(sweep)]))
    return _document([*opening, *_tables(blocks, about, escaped(", ".join(["Metric", *sweep.axes])))])


def _verdict(result: Result, metric: Metric) -> str:
    """The heading above a protocol's gates, which may differ from their own verdicts."""
    if not metric.threshold:
        return ""
    return rf"\emph{{{escaped(formatting.label(result, metric.protocol))}}}: {result.verdicts[metric.protocol]}"


def _document(tables: Sequence[str]) -> str:
    return "% Needs \\usepackage{booktabs}.\n" + with_definitions("\n".join(tables))


def _checked(ids: Sequence[str]) -> Sequence[str]:
    if not isinstance(ids, list | tuple) or not ids or not all(isinstance(each, str) for each in ids):
        raise InputError("metrics must be a list of ids, such as ['FAITH.normalized'].")
    return ids


def _tables(blocks: Sequence[Block], about: Sequence[str], first_heading: str) -> list[str]:
    if not blocks:
        raise InputError("There is no table to make, since no protocol gave a metric.")
    parts: list[list[Block]] = [[]]
    for block in blocks:
        fuller = [*parts[-1], block]
        lines = sum(row.lines for each in fuller for row in each.rows) + len({each.heading for each in fuller})
        if parts[-1] and lines > MOST_LINES:
            parts.append([])
        parts[-1].append(block)
    key = list(_key([metric for block in blocks for metric in block.metrics]))
    if any("$n = " in line for block in blocks for row in block.rows for line in row.cells["Value"]):
        key.append("Below a value, n counts the prompts or other items behind it.")
    captions = [" ".join([*about, *key]), *[f"{about[0]} Continued."] * (len(parts) - 1)]
    return [
        _table(part, caption, f"tab:verdicts{f'-{number}' if number > 1 else ''}", first_heading)
        for number, (part, caption) in enumerate(zip(parts, captions, strict=True), 1)
    ]


def _table(blocks: Sequence[Block], caption: str, label: str, first_heading: str) -> str:
    used = [name for name in COLUMNS if any(row.cells.get(name) for block in blocks for row in block.rows)]
    widths = [COLUMNS[name] for name in used]
    columns = "".join(rf"p{{{width:.3f}\linewidth}}" for width in (WHOLE_WIDTH - sum(widths), *widths))
    headings = Row(first_heading, {name: [name] for name in used})
    rows = []
    for heading, alike in groupby(blocks, key=lambda block: block.heading):
        rows += [_across(heading, used)] if heading else []
        rows += ["\n".join(_source(row, used) for row in block.rows) for block in alike]
    body = "\n\\addlinespace[2pt]\n".join(rows)
    lines = [
        r"\begin{table*}[tp]",
        rf"\caption[Verdicts]{{{escaped(caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.005\linewidth}",
        rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
        *(r"\toprule", _source(headings, used), r"\midrule", body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _key(metrics: Sequence[Metric]) -> Iterator[str]:
    if any(metric.ci_templates for metric in metrics):
        yield "The first interval is over prompts, and the second across templates."
    if any(random.sets for metric in metrics for random in metric.baselines):
        yield "Random sets are random circuits of the same size, with their mean ± SD."
    if any(random.match for metric in metrics for random in metric.baselines):
        yield "“By layer” marks those from the circuit's own layers, and “uniform” those from any."
    if any(metric.threshold for metric in metrics):
        yield "Below each verdict are the values that pass."
    yield from filter(None, [formatting.legend(metrics)])
    if any(map(_on_subset, metrics)):
        yield SUBSET


def _source(row: Row, columns: Sequence[str]) -> str:
    cells = [r" \newline ".join(row.cells.get(name, ())) or "--" for name in columns]
    line = rf"\raggedright {' & '.join([row.label, *cells])} \\"
    return "\n".join([line, _across(rf"\quad {escaped(row.note)}", columns)]) if row.note else line


def _across(source: str, columns: Sequence[str]) -> str:
    return rf"\multicolumn{{{1 + len(columns)}}}{{@{{}}p{{{WHOLE_WIDTH}\linewidth}}@{{}}}}{{\raggedright {source}}} \\"


def _name(metric: Metric) -> str:
    return escaped(formatting.name_of(metric)).replace(".", r".\allowbreak{}", 1)


def _row_of(label: str, metric: Metric, prompts: int | None) -> Row:
    """`prompts` is the number that the caption gives."""
    value = ["undefined" if metric.verdict == "undefined" else _math(formatting.value_of(metric))]
    value += [rf"$({_figures(formatting.number(each))})^\ddagger$" for each in _on_subset(metric)]
    value += [f"$n = {metric.n}$"] if metric.ci and metric.n not in (None, prompts) else []
    ends = "\n".join(formatting.intervals_of(metric)).rstrip().splitlines()
    verdict = [] if metric.threshold is None else [escaped(formatting.verdict_of(metric)), _threshold(metric)]
    cells = [value, [_math(each) if each else "--" for each in ends], list(_random(metric)), verdict]
    # The methods define a gate, but a score's note may be all that says what it is.
    note = metric.note if metric.value is None or metric.threshold is None else None
    return Row(label, dict(zip(COLUMNS, cells, strict=True)), note or "")


def _on_subset(metric: Metric) -> list[float]:
    """The circuit's value on the random sets' prompts, where those were fewer."""
    fewer = [random for random in metric.baselines if random.sets and random.prompts not in (None, metric.n)]
    return list(dict.fromkeys(random.circuit_value for random in fewer if random.circuit_value is not None))


def _random(metric: Metric) -> Iterator[str]:
    for random in [random for random in metric.baselines if random.sets]:
        spread = " ± ".join(formatting.number(each) for each in (random.mean, random.sd) if each is not None)
        if parts := [*([_math(spread)] if spread else []), *([KINDS[random.match]] if random.match else [])]:
            yield " ".join(parts)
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
