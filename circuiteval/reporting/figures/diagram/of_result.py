"""The diagram of the groups that `explain` or `discover` measured."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import pandas as pd

from circuiteval.circuits import Node
from circuiteval.circuits.components import PORTS
from circuiteval.reporting.figures.diagram.drawing import picture_of
from circuiteval.reporting.figures.diagram.parts import Arrow, Box, Diagram, Token
from circuiteval.reporting.figures.picture import Picture
from circuiteval.results import Result, selection_of

MARKED_PORT = 0.25  # of the strongest port between two groups
TONES: dict[str, Literal["raises", "lowers"]] = {"raises_directly": "raises", "lowers_directly": "lowers"}
BOXES = (
    "A box is a group of nodes, at the position where ablating them moves LD most, above an example's token. A blue "
    "one raises the answer directly, and an orange one lowers it directly. "
)
ATTENTION = "After → stand the position that its heads attend to most, and their mean attention. "
CONNECTIONS = (
    "The arrows are the main direct connections, into queries (q), keys (k) or values (v). Their width grows with "
    "their effect on LD, which between groups is EAP-IG's estimate. A dashed one works against the answer."
)
ONLY_DIRECT = (
    "The arrows are the main direct effects on LD, and a dashed one works against the answer. Connections between "
    "the groups weren't measured."
)


def _sibling(result: Result, table: pd.DataFrame, name: str) -> pd.DataFrame | None:
    """Return another table of the protocol that made this one."""
    protocol = next(key for key, each in result.tables.items() if each is table).partition(".")[0]
    return result.tables.get(f"{protocol}.{name}")


def diagram(result: Result, groups: pd.DataFrame) -> Iterator[Picture]:
    nodes, positions, connections = (_sibling(result, groups, name) for name in ("nodes", "positions", "connections"))
    assert nodes is not None and positions is not None
    nodes = nodes.loc[nodes[["effect", "direct_effect"]].abs().max(axis=1).sort_values(ascending=False).index]
    boxes = {row["group"]: _box(row, nodes) for row in groups.to_dict("records")}
    arrows = _into_logits(result, nodes, boxes) + ([] if connections is None else _between(connections, boxes))
    whole = Diagram(list(boxes.values()), arrows, dict(zip(positions["position"], positions["token"], strict=True)))
    has_attention = any(box.detail for box in whole.boxes)
    yield picture_of(whole, BOXES + ATTENTION * has_attention + (ONLY_DIRECT if connections is None else CONNECTIONS))


def _box(row: Mapping[Any, Any], nodes: pd.DataFrame) -> Box:
    members = tuple(filter(None, map(Node.named, nodes["node"][nodes["group"] == row["group"]])))
    detail = f"→{row['attends_to']} {row['attention']:.2f}" if row["attends_to"] else ""
    return Box(row["group"], members, row["position"], detail, TONES.get(row["action"], "neither"))


def _into_logits(result: Result, nodes: pd.DataFrame, boxes: Mapping[str, Box]) -> list[Arrow]:
    """Return the direct effects of the groups that act so. In a circuit of edges, only its own edges count."""
    selection = selection_of(result)
    if (links := selection.graph.links(selection)) is not None:
        nodes = nodes[nodes["node"].isin({str(source) for source, (reader, _) in links if reader is None})]
    sums = nodes.groupby("group")["direct_effect"].sum()
    return [Arrow(box, None, sums[name]) for name, box in boxes.items() if name in sums and box.tone != "neither"]


def _between(connections: pd.DataFrame, boxes: Mapping[str, Box]) -> list[Arrow]:
    """Return an arrow for each pair of groups. It has the ports that are nearly as strong as its strongest."""
    arrows = []
    for _, ports in connections.groupby(["source", "destination", "position"]):
        first = ports.iloc[0]  # the table has the strongest first
        marked = ports[ports["attribution"] * first["attribution"] >= MARKED_PORT * first["attribution"] ** 2]
        source = boxes[first["source"]] if first["source"] else Token(first["position"])
        label = "".join(port for port in PORTS if port in set(marked["port"]))
        arrows.append(Arrow(source, boxes[first["destination"]], float(marked["attribution"].sum()), label))
    return arrows
