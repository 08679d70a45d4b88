"""The builder that gathers a circuit's nodes and roles as a reader meets them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.components import Member, Node, node_set
from circuiteval.circuits.readers.spelling import DECIMAL, is_stream_end, parse_node
from circuiteval.core import InputError, Note, name_list
from circuiteval.files.columns import look_alike_notes
from circuiteval.files.json_text import Unquoted

LAYER_LABEL = re.compile(r"(?:l|layer)[ _]?([0-9]{1,4})", re.IGNORECASE)


def repeat_notes(noun: str, counts: Iterable[tuple[object, int]]) -> list[str]:
    """Return a caveat that names the components which were counted more than once, if there are any."""
    names = [*dict.fromkeys(str(component) for component, count in counts if count > 1)]
    return [f"These {noun} are listed more than once, and count once: {name_list(names)}."] if names else []


def _is_decimal(value: object) -> bool:
    return isinstance(value, str) and bool(DECIMAL.fullmatch(value.strip()))


class CircuitBuilder:
    def __init__(self, from_sheet: bool = False) -> None:
        self.from_sheet = from_sheet  # whether a spreadsheet may have taken its heads for numbers
        self.added: Counter[tuple[Member, str]] = Counter()  # how often each member was given each role
        self.caveats: list[str] = []
        self._maybe_clipped: dict[Node, None] = {}
        self._first_heads: set[tuple[Member, str]] = set()
        self._zeros_survive = False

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
        self.added[member, role] += 1

    def circuit(self) -> StatedCircuit:
        by_role = defaultdict(list)
        for role, node in dict.fromkeys((role, member.node) for member, role in self.added if role):
            by_role[role].append(node)
        repeats = repeat_notes("nodes", ((member.node, count) for (member, _), count in self.added.items()))
        return StatedCircuit(
            members=node_set(member for member, _ in self.added),
            roles={role: tuple(nodes) for role, nodes in by_role.items()},
            notes=tuple(map(Note, [*self.caveats, *look_alike_notes("roles", by_role), *repeats])),
            maybe_clipped=() if self._zeros_survive else tuple(self._maybe_clipped),
        )
