"""A diagram as a matplotlib figure, and as Graphviz."""

from typing import Any

import pydot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from circuiteval.core import counted, printable
from circuiteval.reporting.figures.diagram.layout import FONT_SIZE, FOOT, LINE, PADDING, Frame, Layout, Point, lay_out
from circuiteval.reporting.figures.diagram.parts import Arrow, Box, Diagram, Token
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import GREY, INK, RED, WIDTH, Plot

FILLS = {"raises": "#cfe4f5", "lowers": "#fbdcc8", "neither": "#ffffff"}
COLUMN_FILLS = ("#f1f3f5", "#fafbfc")
ARROW_INK = "#46505c"
HEAD = 0.07  # an arrow's, in inches
NAMES_PER_LINE = 4  # in Graphviz


def picture_of(whole: Diagram, caption: str) -> Picture:
    """Draw as much of a diagram as fits. The caption is told how much that is."""
    layout = lay_out(whole)
    caption = f"Token positions run across, and depth upwards. 9.6 is head 6 of layer 9. {caption}"
    if left_out := [box for box in whole.boxes if box not in layout.frames]:
        nodes = counted(sum(len(box.nodes) for box in left_out), "node")
        caption += f" There is no room for {len(left_out)} of the {len(whole.boxes)} groups, with {nodes}."
    return Picture(
        "diagram",
        "How the circuit works",
        caption,
        _figure(layout),
        graphviz=_graphviz(whole, layout),
        with_previous=True,
    )


def _figure(layout: Layout) -> Figure:
    figure = Plot((WIDTH, layout.height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, layout.height))
    axes.set_axis_off()
    for number, position in enumerate(reversed(layout.diagram.positions)):
        column = layout.frames[Token(position)]
        axes.add_patch(Rectangle((column.left, 0), column.width, layout.height, color=COLUMN_FILLS[number % 2], lw=0))
        _write(axes, column._replace(height=FOOT - PADDING))
    axes.axhline(FOOT, color=GREY, linewidth=0.6)
    for key, frame in layout.frames.items():
        if not isinstance(key, Token):
            fill = FILLS[key.tone if key else "neither"]
            style: dict[str, Any] = {"boxstyle": "round,pad=0,rounding_size=0.05", "linewidth": 0.7, "zorder": 3}
            axes.add_patch(FancyBboxPatch(frame[:2], frame.width, frame.height, fc=fill, ec=INK, **style))
            _write(axes, frame)
    for arrow, route in layout.routes.items():
        _draw_arrow(axes, arrow, route, _line_width(arrow, layout.diagram))
    return figure


def _write(axes: Axes, frame: Frame) -> None:
    for number, line in enumerate([*frame.title, *frame.lines]):
        weight = "bold" if number < len(frame.title) else "normal"
        baseline = frame.top - PADDING - (number + 0.78) * LINE
        axes.text(frame.middle, baseline, line, size=FONT_SIZE, weight=weight, ha="center", zorder=4)


def _line_width(arrow: Arrow, diagram: Diagram) -> float:
    return 0.5 + 2 * (abs(arrow.strength) / max(abs(each.strength) for each in diagram.arrows)) ** 0.5


def _draw_arrow(axes: Axes, arrow: Arrow, route: list[Point], line_width: float) -> None:
    x, y = route[-1]
    points = [route[0]]
    codes = [Path.MOVETO]
    for top, bottom in zip(route[1::2], route[2::2], strict=False):
        between = (top[1] + bottom[1]) / 2
        points += [top, (top[0], between), (bottom[0], between), bottom]
        codes += [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
    colour = ARROW_INK if arrow.strength > 0 else RED
    dashes = "-" if arrow.strength > 0 else (0, (2.5, 1.2))
    path = Path([*points, (x, y - HEAD)], [*codes, Path.LINETO])
    axes.add_patch(PathPatch(path, fill=False, color=colour, linewidth=line_width, linestyle=dashes, zorder=2))
    half = 0.024 + 0.008 * line_width
    axes.add_patch(Polygon([(x, y), (x - half, y - HEAD), (x + half, y - HEAD)], color=colour, linewidth=0, zorder=2))
    if arrow.ports:
        axes.text(x + half, y - 0.11, arrow.ports, size=FONT_SIZE - 0.5, style="italic", color=colour, zorder=4)


def _graphviz(whole: Diagram, layout: Layout) -> str:
    """Return the same boxes and arrows for `dot`, with every member named and no text cut short."""
    graph = pydot.Dot("circuit", graph_type="digraph", rankdir="BT", newrank="true")
    graph.set_node_defaults(shape="box", style='"rounded,filled"', fillcolor="white", fontname="Helvetica")
    graph.set_edge_defaults(fontname="Helvetica")
    ids = {key: f"n{number}" for number, key in enumerate(layout.frames)}
    for number, position in enumerate(layout.diagram.positions):
        column = pydot.Subgraph(f"cluster_{number}", color="lightgrey")
        column.add_node(pydot.Node(ids[Token(position)], label=_label(position, whole.tokens[position]), shape="plain"))
        for box in (box for box in layout.diagram.boxes if box.position == position):
            label = _label(box.name, *_member_lines(box), box.detail)
            column.add_node(pydot.Node(ids[box], label=label, fillcolor=f'"{FILLS[box.tone]}"'))
            column.add_edge(pydot.Edge(ids[Token(position)], ids[box], style="invis", minlen=layout.frames[box].row))
        graph.add_subgraph(column)
    if None in ids:
        graph.add_node(pydot.Node(ids[None], label="logits"))
    for arrow in layout.routes:
        look: dict[str, Any] = {} if arrow.strength > 0 else {"style": "dashed", "color": f'"{RED}"'}
        width = f"{_line_width(arrow, layout.diagram):.1f}"
        graph.add_edge(
            pydot.Edge(ids[arrow.source], ids[arrow.destination], label=_label(arrow.ports), penwidth=width, **look)
        )
    return graph.to_string()


def _member_lines(box: Box) -> list[str]:
    names = box.members
    return [" ".join(names[start : start + NAMES_PER_LINE]) for start in range(0, len(names), NAMES_PER_LINE)]


def _label(*lines: str) -> str:
    """Return lines as one quoted label. Graphviz would read a backslash as an escape, and an & as an entity's start."""
    escapes = str.maketrans({"\\": "\\\\", '"': "&quot;", "&": "&amp;", "\n": "\\\\n"})
    return '"{}"'.format("\\n".join(printable(line).translate(escapes) for line in lines if line))
