"""The diagram of a circuit as its file states it, with no model: its roles, its positions and its edges."""

from collections import defaultdict
from collections.abc import Iterator

from circuiteval.circuits import Edge, Node
from circuiteval.circuits.components import PORTS, merged_positions
from circuiteval.circuits.listed import ListedCircuit
from circuiteval.core.positions import END, position_label
from circuiteval.reporting.figures.diagram.drawing import picture_of
from circuiteval.reporting.figures.diagram.parts import Arrow, Box, Diagram, Token
from circuiteval.reporting.figures.picture import Picture

BANDS = 4  # of layers, for the nodes that have no role
ANYWHERE = "all tokens"
SEVERAL = "several"
BOXES = "A box is a role, or nodes of one kind from nearby layers, at the positions that the circuit names. "
EDGES = "The arrows stand for the largest bundles of edges, into queries (q), keys (k) or values (v). "
NOT_MEASURED = "Nothing here is measured: the protocol explain draws what the nodes do."


def diagram(circuit: ListedCircuit) -> Iterator[Picture]:
    boxes = _boxes(circuit)
    if not boxes:
        return
    positions = sorted({box.position for box in boxes}, key=lambda name: (name == END, name))
    whole = Diagram(boxes, _arrows(circuit, boxes), dict.fromkeys(positions, ""))
    yield picture_of(whole, BOXES + EDGES * circuit.has_edges + NOT_MEASURED)


def _boxes(circuit: ListedCircuit) -> list[Box]:
    """Return the boxes: first those of roles, and then the others from the largest down."""
    owners = (member.source if isinstance(member, Edge) else member for member in circuit.members)
    placed = merged_positions(zip(owners, circuit.members.values(), strict=True))
    roles = {
        node: role
        for role, members in reversed(list(circuit.roles.items()))
        for node in members
        if isinstance(node, Node) and role.removeprefix("at ") not in placed.get(node, ())
    }
    layers = 1 + max((node.layer for node in circuit.nodes), default=0)
    groups: dict[tuple[str, str, object], list[Node]] = defaultdict(list)
    for node in sorted(circuit.nodes):
        at = placed.get(node, ())
        position = position_label(at[0]) if len(at) == 1 else SEVERAL if at else ANYWHERE
        band = None if node in roles else (node.kind, node.layer * BANDS // layers)
        groups[roles.get(node, ""), position, band].append(node)
    boxes = [Box(role, tuple(nodes), position) for (role, position, _), nodes in groups.items()]
    return sorted(boxes, key=lambda box: (not box.name, -len(box.nodes)))


def _arrows(circuit: ListedCircuit, boxes: list[Box]) -> list[Arrow]:
    box_of: dict[Node | None, Box] = {node: box for box in boxes for node in box.nodes}
    ports: dict[tuple[Box | Token, Box | None], list[str]] = defaultdict(list)
    for edge, at in circuit.members.items():
        if isinstance(edge, Edge):
            source = box_of.get(edge.source) or Token(position_label(at[0]) if at else ANYWHERE)
            ports[source, box_of.get(edge.destination.node)].append(edge.destination.port)
    return [
        Arrow(source, destination, len(own), "".join(port for port in PORTS if port in own))
        for (source, destination), own in ports.items()
    ]
