"""What single nodes do: the layer by head map, and restoration node by node."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, DIVERGING, GREY, INK, new_plot, short
from circuiteval.results import Result, selection_of

MOST_TICKS = 14
MOST_NODES = 40
ROW_HEIGHT = 0.16  # inches
SIGNED_ABOVE = 0.1  # of the largest effect


def layer_by_head(result: Result, nodes: pd.DataFrame) -> Iterator[Picture]:
    fits_grid = "head" in nodes and not nodes.duplicated(["layer", "head"]).any()
    if not fits_grid or not np.isfinite(nodes["effect"]).any():
        return
    layers = nodes["layer"].max() + 1
    heads = nodes["head"].max() + 1
    mlps = bool((nodes["head"] < 0).any())
    columns = nodes["head"].where(nodes["head"] >= 0, heads).to_numpy()
    grid = np.full((layers, heads + mlps), np.nan)
    grid[nodes["layer"], columns] = nodes["effect"]
    largest = np.nanmax(np.abs(grid)) or 1

    figure, axes = new_plot(float(np.clip(1.3 + 0.22 * layers, 2.4, 7)))
    edges = np.arange(heads + mlps + 1) - 0.5, np.arange(layers + 1) - 0.5
    mesh = axes.pcolormesh(*edges, grid, cmap=DIVERGING, vmin=-largest, vmax=largest)
    inside = nodes["in_circuit"].to_numpy(dtype=bool)
    frames = [Rectangle((x - 0.45, y - 0.45), 0.9, 0.9) for x, y in np.c_[columns, nodes["layer"]][inside]]
    axes.add_collection(PatchCollection(frames, facecolor="none", edgecolor=INK, linewidth=1))
    for y, x in np.argwhere(np.abs(grid) > SIGNED_ABOVE * largest):
        colour = "white" if abs(grid[y, x]) > 0.6 * largest else INK
        axes.plot(x, y, "+" if grid[y, x] > 0 else "_", color=colour, markersize=min(5, 100 / heads))
    step = ceil(heads / MOST_TICKS)
    ticks = {head: str(head) for head in range(0, heads - (step - 1) * mlps, step)} | ({heads: "M"} if mlps else {})
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_yticks(range(0, layers, ceil(layers / (2 * MOST_TICKS))))
    axes.set(xlabel="head (M is the MLP)" if mlps else "head", ylabel="layer")
    axes.invert_yaxis()
    figure.colorbar(mesh, label="LD lost when the node is ablated", location="bottom", aspect=35, pad=0.02)
    caption = (
        "LD of the full model minus LD with one node ablated. The circuit's nodes are framed. Above a tenth of the "
        "largest effect, + marks a node that helps and − one that hinders."
    )
    yield Picture("layer_by_head", "Effect of each node", caption, figure)


def restoration(result: Result, every: pd.DataFrame) -> Iterator[Picture]:
    if every["restoration"].isna().all():
        return
    nodes = every.loc[every["restoration"].abs().nlargest(MOST_NODES).index].sort_values("restoration")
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
