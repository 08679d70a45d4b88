"""The pictures of `discover`: how faithful each size is, and how surely each member is chosen."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from circuiteval.reporting.figures.curves import BANDS, MOST_NAMED, ROW_HEIGHT, line
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, PALE, new_plot
from circuiteval.results import Result, selection_of
from circuiteval.results.metric import Baseline

SIDES = {"held_out": "held out", "ranking": "ranking"}


def faithfulness_by_size(result: Result, points: pd.DataFrame) -> Iterator[Picture]:
    within = result.protocols["discover"].settings["within"]
    figure, axes = new_plot(3.3)
    axes.axhspan(1 - within, 1 + within, color=PALE, linewidth=0, zorder=0)
    axes.axhline(1, color=GREY, linewidth=0.8)
    random = result.metric("DISCOVER.faithfulness").baseline or result.metric("DISCOVER.faithfulness_seen").baseline
    drawn = _by_size(axes, result, points, "f", random)
    axes.set(ylabel="normalised LD")
    caption = f"0 is the empty run and 1 the full model, with {within:g} shaded on each side of it. {drawn}"
    yield Picture("discovery_curve", "Faithfulness by circuit size", caption, figure)


def kl_by_size(result: Result, points: pd.DataFrame) -> Iterator[Picture]:
    if "kl" not in points:
        return
    figure, axes = new_plot(3.3)
    drawn = _by_size(axes, result, points, "kl", result.metric("DISCOVER.kl").baseline)
    axes.set(ylabel="KL from the full model (nats)", ylim=(0, None))
    yield Picture("discovery_kl", "KL by circuit size", f"0 is the full model. {drawn}", figure)


def _by_size(axes: Axes, result: Result, points: pd.DataFrame, column: str, random: Baseline | None) -> str:
    """Draw a column of the curves against the size, and return the sentences that explain the lines."""
    chosen = points.loc[points["chosen"], "size"].iloc[0]
    axes.axvline(chosen, color=INK, linewidth=0.8, linestyle=":")
    for series, (side, label) in enumerate(SIDES.items()):
        if (points["prompts"] == side).any():
            line(axes, points[points["prompts"] == side], "size", column, series, label)
    untrained = ""
    if (first_order := result.tables.get("discover.first_order_curve")) is not None:
        line(axes, first_order, "size", column, len(SIDES), "first order")
        side = first_order["prompts"].iloc[0].replace("_", "-")
        untrained = f" First order is the ranking that the training began with, on the {side} prompts."
    if random and random.values:
        axes.plot(np.full(len(random.values), chosen), random.values, "x", color=GREY, label="random sets")
    axes.figure.legend(loc="outside upper center", ncols=2, columnspacing=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    graph = selection_of(result).graph
    ranked = f"{graph.pair_noun}s" if result.protocols["discover"].settings.get("positions") else graph.plural
    axes.set(xlabel=f"{ranked} taken{', before pruning' if graph.prunes else ''} (log scale)")
    return (
        f"The strongest {ranked} are kept, and the rest ablated. The dotted line marks the circuit.{untrained} {BANDS}"
    )


def stability(result: Result, members: pd.DataFrame) -> Iterator[Picture]:
    if members["share"].isna().all():
        return
    settings = result.protocols["discover"].settings
    trained = settings["method"] == "learned"
    graph = selection_of(result).graph
    noun = graph.noun
    names = members[noun]
    if "position" in members:
        names = names + " at " + members["position"]
        noun = graph.pair_noun
    ranks = np.arange(len(members)) + 1
    label = f"{'retrainings' if trained else 'resamples'} that choose it"
    if len(members) <= MOST_NAMED:
        figure, axes = new_plot(0.8 + ROW_HEIGHT * max(len(members), 5))
        axes.barh(ranks, members["share"], 0.7, color=BLUE)
        axes.set_yticks(ranks, names, size=8)
        axes.tick_params(axis="y", length=0)
        axes.set(xlabel=label, xlim=(0, 1), ylim=(len(members) + 0.7, 0.3))
        share_axis: Axis = axes.xaxis
    else:
        figure, axes = new_plot()
        axes.plot(ranks, members["share"], "o", color=BLUE, markersize=2.5, alpha=0.6, rasterized=len(ranks) > 5000)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set(xlabel=f"the circuit's {noun}s, strongest first", ylabel=label, ylim=(-0.03, 1.03))
        share_axis = axes.yaxis
    share_axis.set_major_formatter(PercentFormatter(1))
    share_axis.grid(True)
    redrawn = "when the ranking prompts are resampled"
    if trained:
        redrawn = f"in {settings['retrainings']} trainings on resamples of the ranking prompts"
    caption = (
        f"How often each {noun} is chosen again {redrawn}, by falling absolute score. "
        f"{(members['share'] >= 0.9).sum():,} of the {len(members):,} are chosen 90% of the time or more. "
        "tables/discover.circuit.csv lists them."
    )
    yield Picture("stability", "Stability of the members", caption, figure)
