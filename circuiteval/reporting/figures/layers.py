"""Pictures with a row for each layer: a circuit's neurons, and the positions at which its members count."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from circuiteval.circuits import HEADS, NEURONS, Node, Selection
from circuiteval.core import counted
from circuiteval.core.positions import position_label
from circuiteval.reporting.figures.circuit import MOST_TICKS, ROLE_COLOURS, draw_nodes, role_styles
from circuiteval.reporting.figures.members import EVERYWHERE, positions_in_order, strengths_of
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREY, INK, ROW, WIDTH, new_figure, new_plot, short
from circuiteval.results import Result
from circuiteval.results.setup import CircuitSetup

MOST_ROWS = 40  # with more layers, a row is too low to hold text
MOST_COLUMNS = 12
CHARACTERS_PER_INCH = 14
SHADES = LinearSegmentedColormap.from_list("members", ["#eaf3f9", BLUE])


def neurons(result: Result) -> Iterator[Picture]:
    """Draw a circuit of neurons: a bar for each layer, with the strongest of them named, beside any heads."""
    circuit = result.setup.circuit
    if not (circuit and circuit.selection and NEURONS in circuit.selection.graph.kinds):
        return
    selection = circuit.selection
    graph = selection.graph
    has_heads = bool(graph.heads_in(selection).any())
    figure = new_figure(_height(graph.n_layers) + 0.09 * min(len(circuit.roles), 8))
    *beside, axes = figure.subplots(1, 1 + has_heads, sharey=True, squeeze=False)[0]
    if has_heads:
        draw_nodes(beside[0], circuit, [HEADS], min(8, 56 * 1.5 / graph.n_heads), numbered=False)
        beside[0].set_xticks(range(0, graph.n_heads, ceil(graph.n_heads / 6)))
        beside[0].set(xlabel="head", xlim=(-0.9, graph.n_heads - 0.1))
        beside[0].grid()
    handles = _draw_bars(axes, circuit)
    strengths, measure = strengths_of(result, circuit)
    caption = f"The circuit is {selection.size}. Each bar counts a layer's neurons."
    caption += " Each marker is a head." if has_heads else ""
    if graph.n_layers <= MOST_ROWS and _name_neurons(axes, selection, strengths, 1 if has_heads else 3):
        strongest = f" On the right are the strongest of them, by {measure}."
        caption += strongest if measure else " Where they are few, they are named on the right."
    _layer_axis(figure.axes[0], graph.n_layers)
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=3, fontsize=8, columnspacing=1)
    yield Picture("circuit", "The circuit", caption, figure)


def _height(layers: int) -> float:
    return 0.8 + ROW * np.clip(layers, 7, MOST_ROWS)


def _layer_axis(axes: Axes, layers: int) -> None:
    axes.set_yticks(range(0, layers, ceil(layers / (2 * MOST_TICKS))))
    axes.set(ylabel="layer", ylim=(-0.6, layers - 0.4))


def _draw_bars(axes: Axes, circuit: CircuitSetup) -> list[Patch]:
    """Draw each layer's number of neurons, by role, and return the legend's patches."""
    graph = circuit.selection.graph
    totals = graph.nodes.by_layer(circuit.selection.mask, NEURONS).sum(axis=1)
    # A whole MLP would dwarf the other bars, so it is cut off.
    end = 1.2 * (totals[totals < graph.d_mlp].max(initial=0) or totals.max() or 1)
    left = np.zeros(graph.n_layers)
    handles = []
    for (role, _, colour), members in role_styles(circuit).items():
        counts = graph.nodes.by_layer(members, NEURONS).sum(axis=1)
        look: dict[str, Any] = {"fc": colour if circuit.roles else ROLE_COLOURS[0], "ec": INK, "linewidth": 0.5}
        layers = np.flatnonzero(counts)
        axes.barh(layers, counts[layers], 0.75, left[layers], **look)
        handles.append(Patch(label=short(role, 16), **look))
        left += counts
    for layer in np.flatnonzero(totals) if graph.n_layers <= MOST_ROWS else ():
        is_whole = totals[layer] == graph.d_mlp
        x, text = (0, f"all {totals[layer]:,}") if is_whole else (totals[layer], f"{totals[layer]:,}")
        axes.annotate(text, (x, layer), (3, 0), textcoords="offset points", size=8, va="center_baseline")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set(xlabel="neurons", xlim=(0, end))
    return handles if circuit.roles else []


def _name_neurons(axes: Axes, selection: Selection, strengths: np.ndarray | None, most: int) -> bool:
    """Name each layer's strongest neurons or, without strengths, those of a layer with few. Tell whether any was."""
    nodes = selection.graph.nodes_of(selection)
    by_layer = defaultdict(list)
    for i in range(len(nodes)) if strengths is None else np.argsort(-strengths, kind="stable"):
        if nodes[i].kind == NEURONS:
            by_layer[nodes[i].layer].append(f"N{nodes[i].unit}")
    named = {layer: names for layer, names in by_layer.items() if strengths is not None or len(names) <= most}
    for layer, names in named.items():
        place: dict[str, Any] = {"xy": (1.02, layer), "xycoords": ("axes fraction", "data")}
        axes.annotate(" ".join(names[:most]), size=8, color=GREY, va="center_baseline", **place)
    return bool(named)


def positions(result: Result) -> Iterator[Picture]:
    """Draw how many members count at each position in each layer, if the circuit names positions."""
    circuit = result.setup.circuit
    if not (circuit and circuit.selection.at):
        return
    selection = circuit.selection
    graph = selection.graph
    links = graph.links(selection)
    # An edge stands in the row of its source.
    nodes = graph.nodes_of(selection) if links is None else [link.source for link in links]
    commonest = list(selection.position_counts)[:MOST_COLUMNS]
    columns = [""] * (len(selection.at) < len(selection))
    columns += [name for name in positions_in_order(selection) if name in commonest]
    cells: dict[tuple[int, int], list[Node | None]] = defaultdict(list)
    for node, at in zip(nodes, selection.members.values(), strict=True):
        for name in set(at or [""]).intersection(columns):
            cells[columns.index(name), node.layer if node else -1].append(node)

    first = -1 if links is not None else 0
    counts = np.full((graph.n_layers - first, len(columns)), np.nan)
    for (column, layer), members in cells.items():
        counts[layer - first, column] = len(members)
    shades = np.sqrt(counts / np.nanmax(counts)) if links or NEURONS in graph.kinds else 0.3 * np.sign(counts)
    figure, axes = new_plot(_height(len(counts)) + 0.2)
    corners = np.arange(len(columns) + 1) - 0.5, np.arange(first, graph.n_layers + 1) - 0.5
    axes.pcolormesh(*corners, shades, cmap=SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    room = int(CHARACTERS_PER_INCH * (WIDTH - 0.6) / len(columns))
    for (column, layer), members in cells.items() if graph.n_layers <= MOST_ROWS else ():
        text = f"{len(members):,}" if links else _names_or_count(members, room)
        colour = "white" if shades[layer - first, column] > 0.7 else INK
        axes.text(column, layer, text, size=8, color=colour, ha="center", va="center_baseline")
    labels = [short(position_label(name) or EVERYWHERE, 14) for name in columns]
    upright = max(map(len, labels)) >= room
    axes.set_xticks(range(len(columns)), labels, size=8, rotation=90 * upright)
    _layer_axis(axes, graph.n_layers)
    axes.set(xlabel="position", ylim=(first - 0.6, graph.n_layers - 0.4))
    if links:
        axes.set_yticks([-1, *axes.get_yticks()], ["input", *map(str, axes.get_yticks())])
    yield Picture("positions", "The circuit's positions", _positions_caption(selection, columns, bool(links)), figure)


def _names_or_count(nodes: list[Node | None], room: int) -> str:
    """Name a cell's heads and MLP, such as `H6 H9 M`, and count its neurons. Where that doesn't fit, count them all."""
    names = ["M" if node.is_mlp else f"H{node.unit}" for node in nodes if node and node.kind != NEURONS]
    others = len(nodes) - len(names)
    text = " ".join(names) + (f"{' +' * bool(names)}{others:,}" if others else "")
    return next((each for each in (text, counted(len(nodes), "node")) if len(each) <= room), f"{len(nodes):,}")


def _positions_caption(selection: Selection, columns: list[str], of_edges: bool) -> str:
    if of_edges:
        sentences = ["Each cell counts the edges that leave one layer's nodes at one position."]
    elif NEURONS in selection.graph.kinds:
        heads = ", and names its heads (H) where they fit" * (HEADS in selection.graph.kinds)
        sentences = [f"Each cell counts one layer's neurons at one position{heads}."]
    else:
        sentences = ["Each cell names the heads (H) and the MLP (M) of one layer at one position, or counts them."]
    if "" in columns:
        sentences.append(f"Those under “{EVERYWHERE}” count at every position.")
    if any(position_label(name) != name for name in columns):
        sentences.append("OTHER is the remaining tokens.")
    if len(selection.position_names) > MOST_COLUMNS:
        sentences.append(f"These are the {MOST_COLUMNS} commonest of its {len(selection.position_names)} positions.")
    return " ".join(sentences)
