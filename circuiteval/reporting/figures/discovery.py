"""How a circuit was found: faithfulness by size, and how often each member is chosen again."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from circuiteval.reporting.figures.curves import BANDS, draw_lines
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, PALE, new_plot
from circuiteval.results import Result, selection_of

MOST_NAMED = 40
ROW_HEIGHT = 0.16  # inches


def curve(result: Result, points: pd.DataFrame) -> Iterator[Picture]:
    settings = result.protocols["discover"].settings
    chosen = points.loc[points["chosen"], "size"].iloc[0]
    figure, axes = new_plot(3.1)
    axes.axhspan(1 - settings["within"], 1 + settings["within"], color=PALE, linewidth=0, zorder=0)
    axes.axhline(1, color=GREY, linewidth=0.8)
    axes.axvline(chosen, color=INK, linewidth=0.8, linestyle=":")
    random = result.metric("DISCOVER.faithfulness").baseline or result.metric("DISCOVER.faithfulness_seen").baseline
    if random and random.values:
        axes.plot(np.full(len(random.values), chosen), random.values, "x", color=GREY, label="random sets")
    draw_lines(axes, points, "prompts", {"held_out": "held out", "ranking": "ranking"}, "size", "f")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    graph = selection_of(result).graph
    taken = f"{graph.level} taken" + (", before pruning" if graph.prunes else "")
    axes.set(xlabel=f"{taken} (log scale)", ylabel="normalised LD")
    caption = (
        f"The strongest {graph.level} are kept, and the rest ablated. 0 is the empty run and 1 the full model, "
        f"with {settings['within']:g} shaded on each side of it. The dotted line marks the circuit. {BANDS}"
    )
    yield Picture("discovery_curve", "Faithfulness by circuit size", caption, figure)


def stability(result: Result, members: pd.DataFrame) -> Iterator[Picture]:
    noun = selection_of(result).graph.noun
    ranks = np.arange(len(members)) + 1
    label = "resamples that choose it"
    if len(members) <= MOST_NAMED:
        figure, axes = new_plot(0.8 + ROW_HEIGHT * max(len(members), 5))
        axes.barh(ranks, members["share"], 0.7, color=BLUE)
        axes.set_yticks(ranks, members[noun], size=8)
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
    caption = (
        f"How often each {noun} is chosen again when the ranking prompts are resampled, by falling absolute score. "
        f"{(members['share'] >= 0.9).sum():,} of the {len(members):,} are chosen 90% of the time or more. "
        "tables/discover.circuit.csv lists them."
    )
    yield Picture("stability", "Stability of the members", caption, figure)
