"""An edit's before and after."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, RED, new_panels, short
from circuiteval.results import Result

MOST_ROWS = 20
LABEL = 34  # characters
LEGEND = "A ring is the probability before the edit, and a dot after it."


def before_and_after(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    own = table[table["role"].isin(["prompt", "paraphrase"])].head(MOST_ROWS)
    if len(own):
        wanted = own["answer"].iloc[0]
        old = own["old_answer"].iloc[0]
        columns = {"probability": f"wanted: {short(wanted, 12)}"}
        columns |= {"old_probability": f"old: {short(old, 12)}"} if old != wanted else {}
        figure, panels = _panels(own, len(columns))
        for axes, (column, title) in zip(panels, columns.items(), strict=True):
            _draw_changes(axes, own, column, lost=[False] * len(own))
            axes.set_title(title)
        rows = "The top row is the prompt that was given. The edit never saw its paraphrases below. "
        caption = f"{rows if len(own) > 1 else ''}{LEGEND}"
        yield Picture("edit_fact", "The edited fact", caption, figure)

    neighbours = table[table["role"] == "neighbour"]
    if len(neighbours):
        gain = neighbours["probability_after"] - neighbours["probability_before"]
        worst = neighbours.assign(gain=gain).sort_values(["greedy_after", "gain"]).head(MOST_ROWS)
        figure, (axes,) = _panels(worst, 1)
        _draw_changes(axes, worst, "probability", lost=(~worst["greedy_after"]).tolist())
        caption = f"Other facts that the model knew, each with its own answer. {LEGEND} A cross is no longer right."
        if len(neighbours) > MOST_ROWS:
            caption += f" These are the {len(worst)} of {len(neighbours)} that fare worst."
        yield Picture("edit_neighbours", "Other facts", caption, figure)


def _panels(rows: pd.DataFrame, count: int) -> tuple[Figure, list[Axes]]:
    figure, panels = new_panels([_label(prompt) for prompt in rows["prompt"]], count, fontsize=7)
    for axes in panels:
        axes.set(xlim=(-0.08, 1.08), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"], xlabel="probability")
    return figure, panels


def _label(prompt: str) -> str:
    """Shorten a prompt in the middle, since phrasings differ at the start and facts near the end."""
    whole = short(prompt, 10 * LABEL)
    half = LABEL // 2
    return whole if len(whole) <= LABEL else f"{whole[: half - 1]}…{whole[-half:]}"


def _draw_changes(axes: Axes, rows: pd.DataFrame, column: str, lost: list[bool]) -> None:
    for row, (before, after) in enumerate(zip(rows[f"{column}_before"], rows[f"{column}_after"], strict=True)):
        axes.plot([before, after], [row, row], color=GREY, linewidth=1)
        axes.plot(before, row, "o", markerfacecolor="white", markeredgecolor=GREY, markersize=7)
        axes.plot(
            after, row, "X" if lost[row] else "o", color=RED if lost[row] else BLUE, markersize=7 if lost[row] else 4
        )
