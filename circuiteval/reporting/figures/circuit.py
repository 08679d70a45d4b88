"""Pictures by layer and head: the circuit with its roles and edges, and the effect of each node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Rectangle

from circuiteval.circuits import HEADS, MLPS, Edge, Graph, Node, Selection, SiteKind
from circuiteval.core.positions import position_label
from circuiteval.reporting.figures.members import strengths_of
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    PURPLE,
    RED,
    WIDTH,
    new_plot,
    short,
)
from circuiteval.results import Result
from circuiteval.results.setup import CircuitSetup

MOST_LINKS = 80
MOST_TICKS = 16
MOST_MAP_TICKS = 14
SIGNED_ABOVE = 0.1  # of the largest effect
MOST_LABELLED = 18  # columns or rows; with more, a marker is too small to hold its number
# Roles differ in shape as well as in colour, and ports in their dashes.
ROLE_COLOURS = ("#9ecae9", "#fdd49e", "#a6dbc0", "#f3b9d7", "#f5ee9e", "#d3c7f0", "#f4b6a0")
ROLE_STYLES = tuple(zip("osDphH8", ROLE_COLOURS, strict=True))
NO_ROLE = ("no role", "o", "white")
OTHER_ROLES = ("other roles", "s", PALE)
SEVERAL_ROLES = ("several roles", "o", "#b9c0c9")
PORT_STYLES: dict[str, dict[str, Any]] = {
    "q": {"color": RED, "linestyle": "-", "label": "into q"},
    "k": {"color": GREEN, "linestyle": (0, (4, 1.5)), "label": "into k"},
    "v": {"color": BLUE, "linestyle": (0, (1, 1)), "label": "into v"},
    "": {"color": GREY, "linestyle": "-", "label": "into an MLP or the logits"},
}
POSITION_STYLES: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "linestyle": "-"},
    {"color": RED, "linestyle": (0, (4, 1.5))},
    {"color": GREEN, "linestyle": (0, (1, 1))},
    {"color": ORANGE, "linestyle": (0, (4, 1, 1, 1))},
    {"color": PURPLE, "linestyle": (0, (2, 1))},
)
EVERYWHERE_STYLE = {"color": GREY, "linestyle": "-", "label": "at every position"}
ELSEWHERE_STYLE = {"color": INK, "linestyle": (0, (1, 2)), "label": "at several, or another"}
BENDS = {"q": -0.12, "k": 0.0, "v": 0.12, "": 0.2}  # so that a head's three edges from one source lie apart

RoleStyle = tuple[str, str, str]  # a role's name, marker and colour


def diagram(result: Result) -> Iterator[Picture]:
    """Draw the circuit, if it is of heads and MLPs, or of the edges between them."""
    circuit = result.setup.circuit
    if not (circuit and circuit.selection and set(circuit.selection.graph.kinds) <= {HEADS, MLPS}):
        return
    graph = circuit.selection.graph
    links = graph.links(circuit.selection)
    has_links = links is not None
    height = float(np.clip(1 + (0.36 if has_links else 0.24) * graph.n_layers, 2.6, 8))
    figure, axes = new_plot(height + 0.09 * (min(len(circuit.roles), len(ROLE_STYLES)) + 4 * has_links))
    size = min(13, 56 * (WIDTH - 0.6) / (graph.n_heads + 2), 56 * (height - 0.6) / graph.n_layers)
    handles = draw_nodes(axes, circuit, graph.kinds, size, max(graph.n_heads, graph.n_layers) <= MOST_LABELLED)
    caption = f"The circuit is {circuit.selection.size}. "
    caption += "Each marker is a head, at its number and layer, or an MLP in the column M."
    if links is not None:
        strengths, measure = strengths_of(result, circuit)
        handles += _draw_links(axes, circuit.selection, links, strengths, size)
        caption += f" Edges run upwards. {_links_caption(len(links), measure)}"
    _frame(axes, graph, has_links)
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=2, fontsize=8, columnspacing=1)
    yield Picture("circuit", "The circuit", caption, figure)


def _place(node: Node, heads: int) -> tuple[float, float]:
    """Return where a node is drawn. A layer's MLP lies between its heads and the next layer's."""
    return (heads + 0.5, node.layer + 0.5) if node.is_mlp else (node.unit, node.layer)


def _frame(axes: Axes, graph: Graph, has_links: bool) -> None:
    heads = graph.n_heads
    ticks = {float(head): str(head) for head in range(0, heads, ceil(heads / MOST_TICKS))}
    ticks |= {heads + 0.5: "M"} if graph.mlps else {}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_yticks(range(0, graph.n_layers, ceil(graph.n_layers / (2 * MOST_TICKS))))
    margin = 0.7 + has_links * _gap(graph.n_layers)
    axes.set(xlabel="head", xlim=(-0.7, heads + (1.5 + 0.06 * heads if graph.mlps else -0.3)))
    axes.set(ylabel="layer", ylim=(-margin, graph.n_layers - 0.7 + margin))
    axes.grid(axis="y")


def _gap(layers: int) -> float:
    """Return the distance between the input or the logits and the nearest layer."""
    return max(1, layers / 12)


def role_styles(circuit: CircuitSetup) -> dict[RoleStyle, np.ndarray]:
    """Group the nodes that take part by the style of their role. Each group is a mask over the nodes."""
    nodes = circuit.selection.graph.nodes_in(circuit.selection)
    masks = {role: nodes.mask & nodes.graph.covered_by(names) for role, names in circuit.roles.items()}
    roles = sum(masks.values(), np.zeros(len(nodes.graph), dtype=int))
    styles = iter(ROLE_STYLES)
    groups: dict[RoleStyle, np.ndarray] = defaultdict(lambda: np.zeros_like(nodes.mask))
    for role, mask in masks.items():
        if (own := mask & (roles == 1)).any():
            style = next(styles, None)
            groups[(role, *style) if style else OTHER_ROLES] |= own
    groups |= {SEVERAL_ROLES: roles > 1, NO_ROLE: nodes.mask & (roles == 0)}
    return {style: mask for style, mask in groups.items() if mask.any()}


def draw_nodes(
    axes: Axes, circuit: CircuitSetup, kinds: Collection[SiteKind], size: float, numbered: bool
) -> list[Line2D]:
    """Draw each node of these kinds in the style of its role, and return the legend's markers."""
    graph = circuit.selection.graph
    groups = role_styles(circuit)
    handles = []
    for (role, marker, colour), mask in groups.items():
        alike = [node for i in np.flatnonzero(mask).tolist() if (node := graph.nodes[i]).kind in kinds]
        look: dict[str, Any] = {"marker": marker, "mfc": colour, "mec": INK, "mew": 0.6, "linestyle": ""}
        places = [_place(node, graph.n_heads) for node in alike]
        axes.plot(*zip(*places, strict=True), markersize=size * (0.85 if marker in "sD" else 1), zorder=3, **look)
        handles.append(Line2D([], [], markersize=7, label=short(role, 22), **look))
        if numbered:
            for node, (x, y) in zip(alike, places, strict=True):
                number = node.layer if node.is_mlp else node.unit
                axes.text(x, y, str(number), size=8, ha="center", va="center_baseline", zorder=4)
    return [] if list(groups) == [NO_ROLE] else handles


def _link_styles(selection: Selection, links: Sequence[Edge]) -> list[dict[str, Any]]:
    """Return each link's colour, dashes and label: by its port or, where the circuit names positions, by those."""
    if not selection.at:
        return [PORT_STYLES[link.destination.port] for link in links]
    places = list(selection.members.values())
    commonest = Counter(at for at in places if len(at) == 1).most_common()
    styles: dict[tuple[str, ...], dict[str, Any]] = {(): EVERYWHERE_STYLE}
    for (at, _), style in zip(commonest, POSITION_STYLES, strict=False):
        styles[at] = style | {"label": f"at {short(position_label(at[0]), 16)}"}
    return [styles.get(at, ELSEWHERE_STYLE) for at in places]


def _draw_links(
    axes: Axes, selection: Selection, links: Sequence[Edge], strengths: np.ndarray | None, size: float
) -> list[Line2D]:
    """Draw the input, the logits and at most `MOST_LINKS` links. Return the legend's lines."""
    graph = selection.graph
    styles = _link_styles(selection, links)
    if strengths is None:
        order = _spread_over_nodes(graph, links)
        widths = np.full(len(links), 0.8)
    else:
        order = np.argsort(-strengths, kind="stable")
        widths = 0.4 + 2.2 * np.sqrt(strengths / (strengths.max() or 1))
    middle = (graph.n_heads - 1) / 2
    input_place = (middle, -_gap(graph.n_layers))
    logits_place = (middle, graph.n_layers - 0.7 + _gap(graph.n_layers))
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": INK, "linewidth": 0.6}
    for label, (x, y) in (("input", input_place), ("logits", logits_place)):
        axes.text(x, y, label, size=8, ha="center", va="center", bbox=box, zorder=4)
    for i in order[:MOST_LINKS][::-1]:
        source, (destination, port) = links[i]
        start = _place(source, graph.n_heads) if source else input_place
        end = _place(destination, graph.n_heads) if destination else logits_place
        bend = f"arc3,rad={BENDS[port]}"
        arc = FancyArrowPatch(start, end, arrowstyle="-", connectionstyle=bend, shrinkA=size / 2, shrinkB=size / 2)
        arc.set(linewidth=widths[i], alpha=0.75, zorder=2, **styles[i])
        axes.add_patch(arc)
    drawn = {styles[i]["label"]: styles[i] for i in order[:MOST_LINKS]}
    labels = [style["label"] for style in PORT_STYLES.values()] + sorted(drawn)
    return [Line2D([], [], linewidth=1.5, **drawn[label]) for label in dict.fromkeys(labels) if label in drawn]


def _links_caption(count: int, measure: str) -> str:
    if count <= MOST_LINKS:
        return f"Width grows with {measure}." if measure else ""
    if measure:
        return f"The {MOST_LINKS} strongest are drawn, by {measure}."
    unknown = "Their strengths aren't known: the patching protocol estimates them."
    return f"{MOST_LINKS} are drawn, a few for each node. {unknown}"


def _spread_over_nodes(graph: Graph, links: Sequence[Edge]) -> np.ndarray:
    """Order the links so that each node gets one in and one out before any gets more. Short ones between heads lead."""

    def depth(node: Node) -> int:
        return node.layer * (graph.n_heads + 1) + (graph.n_heads if node.is_mlp else node.unit)

    source = np.array([depth(link.source) if link.source else -1 for link in links])
    past_last = graph.n_layers * (graph.n_heads + 1)
    destination = np.array([depth(node) if node else past_last for _, (node, _) in links])
    has_mlp = [any(node and node.is_mlp for node in (link.source, link.destination.node)) for link in links]
    ends = pd.DataFrame({"source": source, "destination": destination})
    ends = ends.iloc[np.lexsort((destination - source, has_mlp))]
    turn = np.minimum(ends.groupby("source").cumcount(), ends.groupby("destination").cumcount())
    return ends.index.to_numpy()[np.argsort(turn, kind="stable")]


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
    mesh = axes.pcolormesh(*edges, grid, cmap="RdBu", vmin=-largest, vmax=largest)
    inside = nodes["in_circuit"].to_numpy(dtype=bool)
    frames = [Rectangle((x - 0.45, y - 0.45), 0.9, 0.9) for x, y in np.c_[columns, nodes["layer"]][inside]]
    axes.add_collection(PatchCollection(frames, facecolor="none", edgecolor=INK, linewidth=1))
    for y, x in np.argwhere(np.abs(grid) > SIGNED_ABOVE * largest):
        colour = "white" if abs(grid[y, x]) > 0.6 * largest else INK
        axes.plot(x, y, "+" if grid[y, x] > 0 else "_", color=colour, markersize=min(5, 100 / heads))
    step = ceil(heads / MOST_MAP_TICKS)
    ticks = {head: str(head) for head in range(0, heads - (step - 1) * mlps, step)} | ({heads: "M"} if mlps else {})
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_yticks(range(0, layers, ceil(layers / (2 * MOST_MAP_TICKS))))
    axes.set(xlabel="head (M is the MLP)" if mlps else "head", ylabel="layer")
    axes.invert_yaxis()
    figure.colorbar(mesh, label="LD lost when the node is ablated", location="bottom", aspect=35, pad=0.02)
    caption = (
        "LD of the full model minus LD with one node ablated. The circuit's nodes are framed. Above a tenth of the "
        "largest effect, + marks a node that helps and − one that hinders."
    )
    yield Picture("layer_by_head", "Effect of each node", caption, figure)
