"""What all readers share: the user's options, and the builder that gathers nodes and roles as they are met."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.nodes import Member, Node, node_set
from circuiteval.circuits.readers.spelling import DECIMAL, is_stream_end, parse_node
from circuiteval.core import InputError, Note, name_list, unknown
from circuiteval.files.columns import look_alike_notes, plain_name
from circuiteval.files.json_text import Unquoted

COLUMNS = {
    "node": ("nodes", "component"),
    "layer": ("layer_idx", "layer_index"),
    "head": ("heads", "head_idx", "head_index"),
    "type": ("kind",),
    "neuron": ("neuron_idx", "neuron_index", "neuron_id", "feature", "feature_idx", "feature_id", "latent"),
    "role": ("class", "group"),
    "at": ("position", "positions", "pos"),
    "edge": (),
    "source": ("src", "from", "sender", "parent", "upstream", "writer"),
    "target": ("destination", "dest", "dst", "to", "receiver", "child", "downstream", "reader"),
    "port": ("qkv",),
    "score": ("scores", "effect", "importance", "attribution"),
    "in_graph": ("in_circuit", "selected", "keep"),
}
LAYER_LABEL = re.compile(r"(?:l|layer)[ _]?([0-9]{1,4})", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """The circuit's name, and the `circuit` keys that a reader needs."""

    name: str
    helpful: str | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)  # the field for each column, or None for none

    @property
    def aliases(self) -> dict[str, str]:
        """The column that each name of a field stands for; "" where the user has chosen another field for it."""
        for column in self.columns:
            if column not in COLUMNS:
                raise unknown("key of circuit.columns", column, COLUMNS)
        usual = {name: "" if key in self.columns else key for key, names in COLUMNS.items() for name in (key, *names)}
        return usual | {plain_name(name): column for column, name in self.columns.items() if name is not None}


def repeat_notes(noun: str, repeated: Sequence[Hashable]) -> list[str]:
    """Return a caveat that names the repeated components, if there are any."""
    names = [*dict.fromkeys(map(str, repeated))]
    return [f"These {noun} are listed more than once, and count once: {name_list(names)}."] if names else []


def _is_decimal(value: object) -> bool:
    return isinstance(value, str) and bool(DECIMAL.fullmatch(value.strip()))


class CircuitBuilder:
    def __init__(self, from_sheet: bool = False) -> None:
        self.from_sheet = from_sheet  # whether a spreadsheet may have taken its heads for numbers
        self.members: list[Member] = []
        self.roles: dict[str, list[Node]] = {}
        self.caveats: list[str] = []
        self._maybe_clipped: dict[Node, None] = {}
        self._first_heads: set[tuple[Member, str]] = set()
        self._zeros_survive = False
        self._added: list[tuple[Node, str, tuple[str, ...]]] = []

    def node(self, value: object) -> Node:
        """Parse a node without adding it, and remember a head such as 10.1 that may have lost a zero."""
        node = parse_node(value)
        if _is_decimal(value) and node.unit:
            self._zeros_survive |= node.unit % 10 == 0
            if self.from_sheet or isinstance(value, Unquoted):
                self._maybe_clipped[node] = None
        return node

    def add(self, value: object, role: str = "", at: Iterable[str] = ()) -> None:
        """Parse a node and add it. The input and the logits, which other tools list as nodes, are passed over."""
        if is_stream_end(value):
            return
        member = Member(self.node(value), tuple(at))
        if _is_decimal(value) and member.node.unit == 1:
            if (member, role) in self._first_heads:
                raise InputError(
                    f"{value} appears twice: one may be {value}0 with its zero lost to a spreadsheet. "
                    f"Write heads like {member.node}0."
                )
            self._first_heads.add((member, role))
        # `layer 9: [6, 9]` means two heads of layer 9, and would pass for L6H9.
        if (label := LAYER_LABEL.fullmatch(role)) and int(label[1]) != member.node.layer:
            raise InputError(f"{value} reads as {member.node}, which isn't in {role}. Write each head like L9H6.")
        self.members.append(member)
        self._added.append((member.node, role, member.at))
        if role:
            self.roles.setdefault(role, []).append(member.node)

    def circuit(self, name: str) -> StatedCircuit:
        caveats = [*self.caveats, *look_alike_notes("roles", self.roles)]
        caveats += repeat_notes("nodes", [entry[0] for entry, count in Counter(self._added).items() if count > 1])
        clipped = () if self._zeros_survive else tuple(self._maybe_clipped)
        roles = {role: tuple(dict.fromkeys(nodes)) for role, nodes in self.roles.items()}
        return StatedCircuit(
            name=name,
            members=node_set(self.members),
            roles=roles,
            notes=tuple(map(Note, caveats)),
            maybe_clipped=clipped,
        )
