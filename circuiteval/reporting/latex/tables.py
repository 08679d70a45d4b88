"""The layout of the booktabs tables. A float can't break across pages, so a long table continues in another."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil

from circuiteval.reporting.latex.escaping import escaped
from circuiteval.reporting.prose.claims import Statement

# Fractions of the text's width, so that the table fits any page. The first column has what the others leave.
COLUMNS = {"Value": 0.115, r"95\% interval": 0.195, "Random sets": 0.285, "Verdict": 0.12}
WHOLE_WIDTH = 0.955  # without the gaps
MOST_LINES = 34  # in one table of metrics
MOST_CLAIMS = 8  # in one table of claims
LABEL_CHARACTERS = 20  # about, on a line of the first column
LINE_CHARACTERS = 80  # about, on a line of the whole table
ROW_GAP = "\n\\addlinespace[2pt]\n"


@dataclass(frozen=True)
class Row:
    label: str  # as LaTeX
    label_length: int  # in printed characters
    cells: dict[str, list[str]]  # by heading, the cell's lines as LaTeX
    note: str = ""

    @property
    def lines(self) -> int:
        tallest = max(ceil(self.label_length / LABEL_CHARACTERS), *map(len, self.cells.values()))
        return tallest + ceil(len(self.note) / LINE_CHARACTERS)


@dataclass(frozen=True)
class Block:
    """Rows that stay in one table, with space above them."""

    rows: list[Row]
    heading: str  # as LaTeX; neighbouring blocks that share one have it once


def claims_tables(statements: Sequence[Statement], caption: str) -> list[str]:
    """Return the tables of the claims, or none if no claim was tested."""
    tables = []
    for number, start in enumerate(range(0, len(statements), MOST_CLAIMS), 1):
        some = statements[start : start + MOST_CLAIMS]
        rows = [rf"\raggedright {escaped(each.heading)} & {escaped(each.text)} \\" for each in some]
        tables.append(
            _float("Claims", number, caption, 0.01, r"p{0.3\linewidth}p{0.66\linewidth}", r"Claim & Evidence \\", rows)
        )
    return tables


def metrics_tables(blocks: Sequence[Block], title: str, details: Sequence[str], first_heading: str) -> list[str]:
    """Return the tables of these blocks. Each caption begins with `title`, and the first has the `details`."""
    parts: list[list[Block]] = [[]]
    for block in blocks:
        fuller = [*parts[-1], block]
        lines = sum(row.lines for each in fuller for row in each.rows) + len({each.heading for each in fuller})
        if parts[-1] and lines > MOST_LINES:
            parts.append([])
        parts[-1].append(block)
    return [
        _metrics_table(part, number, " ".join([title, *(details if number == 1 else ["Continued."])]), first_heading)
        for number, part in enumerate(parts, 1)
    ]


def _metrics_table(blocks: Sequence[Block], number: int, caption: str, first_heading: str) -> str:
    used = [name for name in COLUMNS if any(row.cells.get(name) for block in blocks for row in block.rows)]
    widths = [COLUMNS[name] for name in used]
    columns = "".join(rf"p{{{width:.3f}\linewidth}}" for width in (WHOLE_WIDTH - sum(widths), *widths))
    rows = []
    for heading, alike in groupby(blocks, key=lambda block: block.heading):
        rows += [_full_width(heading, used)] if heading else []
        rows += ["\n".join(_row(row, used) for row in block.rows) for block in alike]
    headings = rf"\raggedright {' & '.join([escaped(first_heading), *used])} \\"
    return _float("Verdicts", number, caption, 0.005, columns, headings, rows)


def _row(row: Row, columns: Sequence[str]) -> str:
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
