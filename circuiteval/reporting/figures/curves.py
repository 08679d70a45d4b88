"""The circuit protocols' lines and bars."""

from collections.abc import Iterator, Mapping
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, SERIES, new_plot, short
from circuiteval.results import Result, selection_of

BANDS = "Bands are 95% intervals."
MOST_CATEGORIES = 30
MOST_TICKS = 5
MOST_NAMED = 40  # nodes or edges
ROW_HEIGHT = 0.16  # inches


def nll_profile(result: Result, profile: pd.DataFrame) -> Iterator[Picture]:
    figure, axes = new_plot()
    axes.axhline(0, color=GREY, linewidth=0.8)
    line(axes, profile, "from_end", "increase")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="position (0 is the last token)", ylabel="NLL increase (nats)")
    caption = (
        "NLL without the circuit minus NLL of the full model. The target is the next token, and at 0 the answer. "
        f"Early positions have fewer prompts, where lengths differ. {BANDS}"
    )
    yield Picture("nll_profile", "D05: where the knockout hurts", caption, figure)


def reliability(result: Result, bins: pd.DataFrame) -> Iterator[Picture]:
    figure, axes = new_plot(3.3)
    axes.plot([0.5, 1], [0.5, 1], ":", color=GREY, label="calibrated")
    for style, (run, label) in zip(SERIES, {"circuit": "circuit alone", "full": "full model"}.items(), strict=False):
        filled = bins[(bins["run"] == run) & (bins["n"] > 0)].sort_values("confidence")
        axes.plot(filled["confidence"], filled["accuracy"], label=label, **style)
        areas = 15 + 220 * filled["n"] / filled["n"].sum()
        axes.scatter(filled["confidence"], filled["accuracy"], areas, style["color"], marker=style["marker"], alpha=0.4)
    axes.set(xlabel="confidence, sigmoid(|LD|)", ylabel="accuracy", xlim=(0.48, 1.03), ylim=(-0.06, 1.08))
    axes.grid()
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1)
    caption = (
        "Accuracy against confidence, a point for each bin. A marker's area grows with its bin's share of the prompts."
    )
    yield Picture("reliability", "D06: reliability", caption, figure)


def epistemic_gradient(result: Result, levels: pd.DataFrame) -> Iterator[Picture]:
    figure, axes = new_plot()
    _lines(axes, levels, "series", {"epistemic": "epistemic openings", "control": "control"}, "level", "activation")
    named = levels[levels["series"] == "epistemic"]
    openings = [short(opening.strip() or "(bare)", 16) for opening in named["opening"].fillna("")]
    axes.set_xticks(named["level"], openings, rotation=20, ha="right")
    axes.set(ylabel="mean |z| of the circuit's heads")
    control = "The control has non-epistemic openings of the same lengths. " if len(named) < len(levels) else ""
    caption = f"The mean over the statements, by how they open. {control}{BANDS}"
    yield Picture("epistemic_gradient", "A5: activation by certainty", caption, figure)


def categories(result: Result, every: pd.DataFrame) -> Iterator[Picture]:
    table = every.nlargest(MOST_CATEGORIES, "activation")[::-1]
    rows = np.arange(len(table))
    figure, axes = new_plot(0.9 + 0.26 * len(table))
    axes.barh(rows, table["activation"], 0.65, color=BLUE)
    axes.hlines(rows, table["activation_low"], table["activation_high"], color=INK, linewidth=1.2)
    axes.set_yticks(rows, [short(category, 18) for category in table["category"]])
    axes.set(xlabel="mean |attention score|")
    axes.grid(axis="x")
    fewer = f" These are the {len(table)} largest of {len(every)}." if len(table) < len(every) else ""
    caption = f"The circuit's scores from the last token, before the softmax. Lines are 95% intervals.{fewer}"
    yield Picture("categories", "RI3b: activation by category", caption, figure)


def faithfulness_curve(result: Result, points: pd.DataFrame) -> Iterator[Picture]:
    if points["f"].isna().all():
        return
    figure, axes = new_plot(3.1)
    axes.axhline(1, color=GREY, linewidth=0.8)
    orders = {"signed": "by score", "absolute": "by |score|", "random": "random order"}
    _lines(axes, points, "order", orders, "fraction", "f")
    axes.set_xscale("log")
    fractions = sorted(set(points["fraction"]), reverse=True)
    ticks = fractions[:: ceil(len(fractions) / MOST_TICKS)]
    axes.set_xticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
    axes.minorticks_off()
    graph = selection_of(result).graph
    kept = "kept and pruned," if graph.prunes else "kept"
    axes.set(xlabel=f"share of the {graph.level} kept (log scale)", ylabel="normalised LD")
    caption = f"The top {graph.level} are {kept} and the rest ablated. 0 is the empty run and 1 the full model. {BANDS}"
    yield Picture("faithfulness_curve", "Faithfulness by circuit size", caption, figure)


def restoration(result: Result, every: pd.DataFrame) -> Iterator[Picture]:
    if every["restoration"].isna().all():
        return
    nodes = every.loc[every["restoration"].abs().nlargest(MOST_NAMED).index].sort_values("restoration")
    rows = np.arange(len(nodes))
    figure, axes = new_plot(0.8 + ROW_HEIGHT * max(len(nodes), 5))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.barh(rows, nodes["restoration"], 0.7, color=BLUE)
    axes.hlines(rows, nodes["restoration_low"], nodes["restoration_high"], color=INK, linewidth=1)
    roles = nodes["role"].fillna("")
    noun = selection_of(result).graph.noun
    labels = [f"{short(role, 20)}  {name}".strip() for name, role in zip(nodes[noun], roles, strict=True)]
    axes.set_yticks(rows, labels, size=8)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel="normalised LD", ylim=(-0.7, len(nodes) - 0.3))
    axes.grid(axis="x")
    fewer = f" These are the {len(nodes)} largest of {len(every)}." if len(nodes) < len(every) else ""
    caption = f"0 is the empty run and 1 the full model. Lines are 95% intervals.{fewer}"
    yield Picture("restoration", f"C20: each {noun} restored alone", caption, figure)


def _lines(axes: Axes, table: pd.DataFrame, by: str, labels: Mapping[str, str], x: str, y: str) -> None:
    """Draw a line and its band for each value of the column `by` that `labels` names."""
    for series, (name, label) in enumerate(labels.items()):
        if (table[by] == name).any():
            line(axes, table[table[by] == name], x, y, series, label)
    axes.figure.legend(loc="outside upper center", ncols=3, columnspacing=1)


def line(axes: Axes, table: pd.DataFrame, x: str, y: str, series: int = 0, label: str = "") -> None:
    """Draw a line, with the band of its interval."""
    points = table.sort_values(x)
    style = SERIES[series]
    low, high = (points[f"{y}_{end}"].astype(float) for end in ("low", "high"))
    axes.fill_between(points[x], low, high, color=style["color"], alpha=0.18, linewidth=0)
    axes.plot(points[x], points[y], label=label, **style)
    axes.grid(axis="y")
