"""Attention over the tokens of one prompt, with a row for each group or head."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import INK, ROW, new_plot, short
from circuiteval.results import Result

MOST_HEADS = 30
MOST_GROUPS = 14
MOST_TOKENS = 22
TOKEN_LABEL = 14


def of_groups(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    groups = list(dict.fromkeys(table["group"]))
    by_group = [table[table["group"] == name] for name in groups[:MOST_GROUPS]]
    attention, is_query = (np.stack([each[column] for each in by_group]) for column in ("attention", "is_query"))
    figure, cut = _heat_map(groups[:MOST_GROUPS], list(by_group[0]["token"]), attention, is_query.astype(bool))
    which = "each group's heads" if len(groups) <= MOST_GROUPS else f"the {MOST_GROUPS} strongest groups of heads"
    caption = f"The mean attention of {which} on the prompt with the median LD, from the framed token to each. {cut}"
    yield Picture("attention", "What each group attends to", caption.strip(), figure, with_previous=True)


def of_heads(rows: Mapping[str, np.ndarray], queries: Mapping[str, int], tokens: Sequence[str]) -> Iterator[Picture]:
    """Draw each head's attention from one token. Of many heads, those that look least at the first token are drawn."""
    kept = set(sorted(rows, key=lambda name: rows[name][0])[:MOST_HEADS])
    names = [name for name in rows if name in kept]
    is_query = np.array([[queries[name]] for name in names]) == np.arange(len(tokens))
    figure, cut = _heat_map(names, tokens, np.stack([rows[name] for name in names]), is_query)
    caption = "Each head's attention in the full run, from the framed token to each."
    if len(names) < len(rows):
        caption += f" Of the {len(rows)} heads, these {len(names)} attend least to the first token."
    yield Picture("attention", "What each head attends to", f"{caption} {cut}".strip(), figure)


def _heat_map(
    names: Sequence[str], tokens: Sequence[str], attention: np.ndarray, is_query: np.ndarray
) -> tuple[Figure, str]:
    """Draw `attention`, which is [name, token]. Return the figure, and a sentence if some tokens were left out."""
    interest = attention.max(axis=0) + (is_query & (is_query.sum(axis=1, keepdims=True) == 1)).any(axis=0)
    kept = np.sort(np.argsort(-interest, kind="stable")[:MOST_TOKENS])
    is_whole = len(kept) == len(tokens)
    labels = [short(tokens[i], TOKEN_LABEL) + ("" if is_whole else f" ({i})") for i in kept]
    figure, axes = new_plot(0.85 + 0.07 * max(map(len, labels)) + ROW * len(names))
    sides = np.arange(len(kept) + 1) - 0.5, np.arange(len(names) + 1) - 0.5
    mesh = axes.pcolormesh(*sides, attention[:, kept], cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(is_query[:, kept]):
        axes.add_patch(Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, fill=False, edgecolor=INK, linewidth=0.9))
    axes.set_xticks(range(len(kept)), labels, rotation=90, size=8.5)
    axes.set_yticks(range(len(names)), [short(name, 16) for name in names], size=8.5)
    axes.invert_yaxis()
    figure.colorbar(mesh, label="attention", location="top", aspect=40, pad=0.02)
    cut = f"Of the {len(tokens)} tokens, the {len(kept)} with most attention are shown, each with its index."
    return figure, "" if is_whole else cut
