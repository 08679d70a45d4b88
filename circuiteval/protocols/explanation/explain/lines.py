"""What the terminal and the page list of an explanation's tables."""

import numpy as np
import pandas as pd

from circuiteval.core import listed
from circuiteval.protocols.explanation.explain import words
from circuiteval.protocols.explanation.explain.tables import INPUT_COLUMNS, strengths


def group_lines(groups: pd.DataFrame) -> list[str]:
    """Return a few sentences on each group."""
    lines = []
    for row in groups.to_dict("records"):
        figures = f"Its effect on LD is {_with_interval(row, 'effect')}"
        if pd.notna(row.get("random_effect")):
            figures += f", against {row['random_effect']:z.2f} for random nodes"
        if row["action"].endswith("directly"):
            figures += f". Its direct effect is {_with_interval(row, 'direct_effect')}"
        lines.append(f"{row['group']}: {row['strongest']}. {row['sentence']} {figures}.")
    return lines


def _with_interval(row: words.Row, name: str) -> str:
    return f"{row[name]:z.2f} [{row[f'{name}_low']:z.2f}, {row[f'{name}_high']:z.2f}]"


def node_lines(nodes: pd.DataFrame) -> list[str]:
    """Return each node's sentence, with its inputs or the tokens that it promotes, from the strongest down."""
    lines = []
    for row in nodes.iloc[np.argsort(-strengths(nodes), kind="stable")].to_dict("records"):
        sources = [row[column] + f" ({port})" * bool(port) for port, column in INPUT_COLUMNS.items() if row.get(column)]
        reads = f" It reads most from {listed(sources)}." if sources else ""
        promotes = f" It promotes {row['promotes']}." if row.get("promotes") else ""
        lines.append(f"{row['node']} ({row['group']}): {row['sentence']}{reads}{promotes}")
    return lines
