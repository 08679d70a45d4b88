"""Specificity: what the circuit and each rival do to one another's tasks."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, ORANGE, PALE, ROW, new_figure, short
from circuiteval.results import Result

PANELS = {"damage": "All members", "damage_unshared": "Unshared members"}
MARKS = {True: ("o", BLUE, "on this circuit's task"), False: ("s", ORANGE, "on the rival's task")}
ROWS_PER_RIVAL = 2.6
CAPTION = (
    "Each pair of rows knocks out this circuit and then a rival, on both of their tasks. Brackets give a circuit's "
    "unshared members, and all of them. A contrast is the gap between two marks on the right, and in a double "
    "dissociation the marks swap sides. Lines are 95% intervals."
)


def damage(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    rival_number = pd.factorize(table["rival"])[0]
    table = table.assign(y=ROWS_PER_RIVAL * rival_number + table["is_rival"])
    figure = new_figure(1.2 + ROW * ROWS_PER_RIVAL * (rival_number.max() + 1))
    panels = figure.subplots(1, len(PANELS), sharex=True, sharey=True)
    for axes, (column, title) in zip(panels, PANELS.items(), strict=True):
        _draw(axes, table, column)
        axes.set(title=title, xlabel="damage")
    rows = table[table["own_task"]]
    names = rows["rival"].map(lambda name: short(name, 14)).where(rows["is_rival"], "this circuit")
    labels = names + rows["unshared"].map(" ({:,}/".format) + rows["members"].map("{:,})".format)
    panels[0].set_yticks(rows["y"], labels, fontsize=8)
    panels[0].set_ylim(table["y"].max() + 0.8, -0.8)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, fontsize=8)
    yield Picture("specificity", "Damage to each other's tasks", CAPTION, figure)


def _draw(axes: Axes, table: pd.DataFrame, column: str) -> None:
    for end in (0, 1):
        axes.axvline(end, color=GREY, linewidth=0.6, linestyle=":")
    gaps = table.groupby("y")[column]
    axes.hlines(gaps.min().index, gaps.min(), gaps.max(), color=PALE, linewidth=5)
    for on_this_task, (marker, colour, label) in MARKS.items():
        rows = table[(table["own_task"] != table["is_rival"]) == on_this_task]
        axes.plot(rows[column], rows["y"], marker, color=colour, label=label, markersize=5)
        axes.hlines(rows["y"], rows[f"{column}_low"], rows[f"{column}_high"], color=INK, linewidth=0.8, zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 5, 10]))
