"""`to_latex`: the claims and the verdicts as booktabs tables. Long ones are split, as floats can't break."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from math import ceil
from typing import NamedTuple

from circuiteval.core import InputError, counted, unknown
from circuiteval.reporting.latex.escaping import escaped, with_definitions
from circuiteval.reporting.prose import claims, formatting, run_view, sweep_view, verdict_table
from circuiteval.reporting.prose.claims import Statement
from circuiteval.results import Metric, Result, Threshold
from circuiteval.results.sweep import Sweep

# Fractions of the text's width, so that the table fits any page. The first column has what the others leave.
COLUMNS = {"Value": 0.115, r"95\% interval": 0.195, "Random sets": 0.285, "Verdict": 0.12}
CLAIM_COLUMNS = r"p{0.3\linewidth}p{0.66\linewidth}"
WHOLE_WIDTH = 0.955  # without the gaps
MOST_LINES = 34  # in one table of metrics
MOST_CLAIMS = 8  # in one table of claims
LABEL_CHARACTERS = 20  # about, on a line of the first column
LINE_CHARACTERS = 80  # about, on a line of the whole table
ROW_GAP = "\n\\addlinespace[2pt]\n"
BRACKETS = r"$[{},\allowbreak {}]$"
MATCHES = {"uniform": "uniform", "layer": "by layer"}
SUBSET = "‡\u00a0The random sets ran on a subset of the prompts, and p compares them with this value on that subset."


class Row(NamedTuple):
    heading: str  # as LaTeX; neighbouring rows that share one have it once, above them
    label: str  # as LaTeX
    label_length: int  # in printed characters
    cells: dict[str, list[str]]  # by heading, the cell's lines as LaTeX
    note: str = ""

    @property
    def lines(self) -> int:
        tallest = max(ceil(self.label_length / LABEL_CHARACTERS), *map(len, self.cells.values()))
        return tallest + ceil(len(self.note) / LINE_CHARACTERS)


Block = list[Row]  # rows that stay in one table, with space above them


def run_tables(result: Result, ids: Sequence[str] | None = None) -> str:
    """Return the tables of a run's claims, gates and scores, or one table of the metrics with these ids."""
    if ids is None:
        shown = verdict_table.with_companions(result.gates, result) + verdict_table.scores(result)
    else:
        shown = [result.metric(each) for each in _checked(ids)]
    prompts = _prompt_count(result)
    blocks: list[Block] = []
    for i, metric in enumerate(shown):
        if i == 0 or metric.companion_of != shown[i - 1].id:
            blocks.append([])
        # A protocol's verdict may differ from its gates', so it stands above them.
        label = escaped(result.protocols[metric.protocol].label)
        heading = rf"\emph{{{label}}}: {result.verdicts[metric.protocol]}" if metric.passes_at else ""
        blocks[-1].append(_row(heading, _name(metric), len(formatting.name_of(metric)), metric, prompts))
    title = f"{run_view.title(result)}."
    details = run_view.scope_of(result)[:1]
    if result.status != "ok":
        details.append("The run didn't finish, and the protocols that it didn't reach are missing.")
    details += _legend(shown, prompts)
    statements = claims.statements([replace(claim, next_step=None) for claim in result.claims]) if ids is None else []
    caption = " ".join(filter(None, [title, claims.legend(result.claims), *claims.outdated(result)]))
    return _document(statements, caption, _metrics_tables(blocks, title, details, "Metric"))


def sweep_tables(sweep: Sweep, ids: Sequence[str] | None = None) -> str:
    """Return the same tables for a sweep, with a row for each metric under each setting."""
    rows = sweep_view.rows(sweep, None if ids is None else _checked(ids))
    if missing := [row.id for row in rows if not row.metrics]:
        raise unknown("metric", missing[0], {metric.id for result in sweep.results for metric in result.metrics})
    ran = [result for result in sweep if result.protocols]
    counts = set(map(_prompt_count, ran))
    prompts = counts.pop() if len(counts) == 1 else None
    blocks = []
    for row in rows:
        heading = rf"\emph{{{_name(row.metrics[0])}}}" + (f": {escaped(row.outcome)}" if row.outcome else "")
        for setting, cell in zip(sweep.settings, row.cells, strict=True):
            text = ", ".join(setting) or "all jobs"
            label = rf"\quad {escaped(text)}"
            shown = [_row(heading, label, len(text) + 1, metric, prompts) for metric in cell]
            blocks.append(shown or [Row(heading, label, len(text) + 1, {"Value": ["no result"]})])
    of_jobs = [run_view.title_details(result) for result in ran]
    shared = [detail for detail in of_jobs[0] if all(detail in each for each in of_jobs)] if ran else []
    title = f"{', '.join([sweep_view.title(sweep), *shared])}."
    details = [f"{len(sweep.failed)} of the {counted(len(sweep), 'job')} didn't finish."] if sweep.failed else []
    details += [f"{'; '.join(sweep_view.survivals(sweep))}."] if sweep.protocols and ids is None else []
    details += _legend([metric for row in rows for metric in row.metrics], prompts)
    statements = sweep_view.claims(sweep, every=True, advice=False) if ids is None else []
    caption = " ".join([title, sweep_view.claims_key(sweep), *sweep_view.outdated(sweep)])
    return _document(statements, caption, _metrics_tables(blocks, title, details, ", ".join(["Metric", *sweep.axes])))


def _document(statements: Sequence[Statement], caption: str, metrics_tables: Sequence[str]) -> str:
    """Return the tables of the claims, which have this caption, and then those of the metrics."""
    tables = []
    for number, start in enumerate(range(0, len(statements), MOST_CLAIMS), 1):
        some = statements[start : start + MOST_CLAIMS]
        rows = [rf"\raggedright {escaped(each.heading)} & {escaped(each.text)} \\" for each in some]
        tables.append(_float("Claims", number, caption, 0.01, CLAIM_COLUMNS, r"Claim & Evidence \\", rows))
    return "% Needs \\usepackage{booktabs}.\n" + with_definitions("\n".join([*tables, *metrics_tables]))


def _metrics_tables(blocks: Sequence[Block], title: str, details: Sequence[str], first_heading: str) -> list[str]:
    """Return the tables of these blocks. Each caption begins with `title`, and the first has the `details`."""
    if not blocks:
        raise InputError("There is no table to make, since no protocol gave a metric.")
    parts: list[list[Block]] = [[]]
    for block in blocks:
        rows = [*chain(*parts[-1]), *block]
        if parts[-1] and sum(row.lines for row in rows) + len({row.heading for row in rows}) > MOST_LINES:
            parts.append([])
        parts[-1].append(block)
    return [
        _metrics_table(part, number, " ".join([title, *(details if number == 1 else ["Continued."])]), first_heading)
        for number, part in enumerate(parts, 1)
    ]


def _metrics_table(blocks: Sequence[Block], number: int, caption: str, first_heading: str) -> str:
    used = [name for name in COLUMNS if any(row.cells.get(name) for block in blocks for row in block)]
    widths = [COLUMNS[name] for name in used]
    columns = "".join(rf"p{{{width:.3f}\linewidth}}" for width in (WHOLE_WIDTH - sum(widths), *widths))
    rows = []
    for heading, alike in groupby(blocks, key=lambda block: block[0].heading):
        rows += [_full_width(heading, used)] if heading else []
        rows += ["\n".join(_row_source(row, used) for row in block) for block in alike]
    headings = rf"\raggedright {' & '.join([escaped(first_heading), *used])} \\"
    return _float("Verdicts", number, caption, 0.005, columns, headings, rows)


def _row_source(row: Row, columns: Sequence[str]) -> str:
    cells = [r" \newline ".join(row.cells.get(name, ())) or "--" for name in columns]
    line = rf"\raggedright {' & '.join([row.label, *cells])} \\"
    return "\n".join([line, _full_width(rf"\quad {escaped(row.note)}", columns)]) if row.note else line


def _full_width(source: str, columns: Sequence[str]) -> str:
    return rf"\multicolumn{{{1 + len(columns)}}}{{@{{}}p{{{WHOLE_WIDTH}\linewidth}}@{{}}}}{{\raggedright {source}}} \\"


def _float(name: str, number: int, caption: str, padding: float, columns: str, head: str, rows: Sequence[str]) -> str:
    lines = [
        r"\begin{table*}[tp]",
        rf"\caption[{name}]{{{escaped(caption)}}}",
        rf"\label{{tab:{name.lower()}{f'-{number}' if number > 1 else ''}}}",
        rf"\smallskip\centering\footnotesize\setlength{{\tabcolsep}}{{{padding}\linewidth}}",
        rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
        *(r"\toprule", head, r"\midrule", ROW_GAP.join(rows), r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _checked(ids: Sequence[str]) -> Sequence[str]:
    if not isinstance(ids, list | tuple) or not ids or not all(isinstance(each, str) for each in ids):
        raise InputError("metrics must be a list of ids, such as ['FAITH.normalized'].")
    return ids


def _prompt_count(result: Result) -> int | None:
    return result.setup.prompts.n if result.setup.prompts else None


def _legend(metrics: Sequence[Metric], prompts: int | None) -> Iterator[str]:
    if any(metric.ci_templates for metric in metrics):
        yield "The first interval is over prompts, and the second across templates."
    if any(random.sets for metric in metrics for random in metric.baselines):
        yield "Random sets are random circuits of the same size, with their mean ± SD."
    if any(random.match for metric in metrics for random in metric.baselines):
        yield "“By layer” marks those from the circuit's own layers, and “uniform” those from any."
    if any(metric.passes_at for metric in metrics):
        yield "Below each verdict are the values that pass."
    if marks := formatting.legend(metrics):
        yield marks
    if any(map(_values_on_subset, metrics)):
        yield SUBSET
    if any(_has_own_count(metric, prompts) for metric in metrics):
        yield "Below a value, n counts the prompts or other items behind it."


def _name(metric: Metric) -> str:
    prefix, dot, rest = formatting.name_of(metric).partition(".")
    return escaped(prefix) + (r".\allowbreak{}" if dot else "") + escaped(rest)


def _row(heading: str, label: str, label_length: int, metric: Metric, prompts: int | None) -> Row:
    """Return a metric's row. `prompts` is the number of prompts that the caption gives."""
    no_value = "unbounded" if metric.verdict == "pass" else "undefined"
    value = [no_value if metric.value is None else f"${_number(metric.value)}$"]
    value += [rf"$({_number(each)})^\ddagger$" for each in _values_on_subset(metric)]
    value += [f"$n = {metric.n}$"] if _has_own_count(metric, prompts) else []
    intervals = [_interval(*metric.ci)] if metric.ci and metric.ci != (None, None) else []
    if metric.ci_templates:
        intervals = [*(intervals or ["--"]), _interval(*metric.ci_templates)]
    verdict = [escaped(formatting.verdict_of(metric)), _threshold(metric.passes_at)] if metric.passes_at else []
    cells = dict(zip(COLUMNS, [value, intervals, list(_random_sets(metric)), verdict], strict=True))
    # The methods define a gate, but a score's note may be all that says what it is.
    note = metric.note if metric.value is None or not metric.passes_at else None
    return Row(heading, label, label_length, cells, note or "")


def _has_own_count(metric: Metric, prompts: int | None) -> bool:
    return bool(metric.ci) and metric.n not in (None, prompts)


def _values_on_subset(metric: Metric) -> list[float]:
    """Return the circuit's values on the random sets' prompts, where those were fewer."""
    fewer = [random for random in metric.baselines if random.sets and formatting.is_on_subset(random, metric)]
    return list(dict.fromkeys(random.circuit_value for random in fewer if random.circuit_value is not None))


def _random_sets(metric: Metric) -> Iterator[str]:
    for random in [random for random in metric.baselines if random.sets]:
        spread = r" \pm ".join(_number(each) for each in (random.mean, random.sd) if each is not None)
        if parts := [*([f"${spread}$"] if spread else []), *([MATCHES[random.match]] if random.match else [])]:
            yield " ".join(parts)
        p = [] if random.p is None else [f"$p = {_number(random.p)}$"]
        count = f"{sum(random.passes)}/{random.sets} pass" if random.passes else counted(random.sets, "set")
        yield ", ".join([*p, count])


def _interval(low: float | None, high: float | None) -> str:
    return BRACKETS.format(r"-\infty" if low is None else _number(low), r"\infty" if high is None else _number(high))


def _threshold(threshold: Threshold) -> str:
    bounds = [_with_exponent(f"{bound:.12g}") for bound in threshold.bounds]
    if len(bounds) == 2:
        return BRACKETS.format(*bounds)
    return rf"$\leq {bounds[0]}$" if threshold.low is None else rf"$\geq {bounds[0]}$"


def _number(value: float) -> str:
    return _with_exponent(formatting.number(value))


def _with_exponent(number: str) -> str:
    """Write Python's `1.5e-05` with a power of ten, for math mode."""
    mantissa, _, exponent = number.partition("e")
    return rf"{mantissa}{{\cdot}}10^{{{int(exponent)}}}" if exponent else mantissa
