"""The claims as a booktabs table, in the sentences that the other views open with."""

from collections.abc import Sequence

from circuiteval.reporting.latex.escaping import escaped
from circuiteval.reporting.prose.summary import Statement

MOST_ROWS = 8  # in one table: a float can't break across pages


def claims_tables(statements: Sequence[Statement], caption: str) -> list[str]:
    """None where no claim was tested."""
    parts = [statements[start : start + MOST_ROWS] for start in range(0, len(statements), MOST_ROWS)]
    return [_table(part, caption, f"-{number}" if number > 1 else "") for number, part in enumerate(parts, 1)]


def _table(statements: Sequence[Statement], caption: str, suffix: str) -> str:
    rows = (rf"\raggedright {escaped(each.heading)} & {escaped(each.text)} \\" for each in statements)
    lines = [
        r"\begin{table*}[tp]",
        rf"\caption[Claims]{{{escaped(caption)}}}",
        rf"\label{{tab:claims{suffix}}}",
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{0.01\linewidth}",
        r"\begin{tabular}{@{}p{0.3\linewidth}p{0.66\linewidth}@{}}",
        *(r"\toprule", r"Claim & Evidence \\", r"\midrule", "\n\\addlinespace[2pt]\n".join(rows), r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "".join(f"{line}\n" for line in lines)
