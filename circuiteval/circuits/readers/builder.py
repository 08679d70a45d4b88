"""Gathers the nodes of a circuit as a reader meets them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from circuiteval.circuits import Circuit, Node, Site, node_set
from circuiteval.circuits.readers.spelling import DECIMAL, parse_node
from circuiteval.core import InputError, name_list
from circuiteval.files.columns import look_alike_notes

# 10.10 that has been through a spreadsheet or a float comes back as 10.1. Few models have a head 20.
CLIPPED_HEAD = 1
LAYER_LABEL = re.compile(r"(?:l|layer)[ _]?([0-9]{1,4})", re.IGNORECASE)


def repeat_notes(noun: str, repeated: Sequence[Hashable]) -> list[str]:
    names = [*dict.fromkeys(map(str, repeated))]
    return [f"These {noun} are listed more than once, and count once: {name_list(names)}."] if names else []


class CircuitBuilder:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.roles: dict[str, list[Node]] = {}
        self.caveats: list[str] = []
        self._maybe_clipped: set[tuple[Site, str]] = set()
        self._zeros_survive = False
        self._added: list[tuple[Node, str, tuple[str, ...]]] = []

    def node(self, value: object, role: str = "", at: tuple[str, ...] = ()) -> Node:
        """Parses a node without adding it, and watches for a lost zero."""
        node = parse_node(value)
        if isinstance(value, str) and DECIMAL.fullmatch(value.strip()):
            self._zeros_survive |= node.head > 0 and node.head % 10 == 0
            if node.head == CLIPPED_HEAD:
                if (Site(node, at), role) in self._maybe_clipped:
                    raise InputError(
                        f"{value} appears twice: one may be {node.layer}.10 with its zero lost to a "
                        f"spreadsheet. Write heads like L{node.layer}H10."
                    )
                self._maybe_clipped.add((Site(node, at), role))
        return node

    def add(self, value: object, role: str = "", at: Iterable[str] = ()) -> Node:
        site = Site(self.node(value, role, tuple(at)), tuple(at))
        # `layer 9: [6, 9]` means two heads of layer 9, and would pass for L6H9.
        if (label := LAYER_LABEL.fullmatch(role)) and int(label[1]) != site.node.layer:
            raise InputError(f"{value} reads as {site.node}, which isn't in {role}. Write each head like L9H6.")
        self.sites.append(site)
        self._added.append((site.node, role, site.at))
        if role:
            self.roles.setdefault(role, []).append(site.node)
        return site.node

    def circuit(self, name: str) -> Circuit:
        caveats = [*self.caveats, *look_alike_notes("roles", self.roles)]
        caveats += repeat_notes("nodes", [entry[0] for entry, count in Counter(self._added).items() if count > 1])
        if self._maybe_clipped and not self._zeros_survive:
            node = min(self._maybe_clipped)[0].node
            caveats.append(
                f"{node.layer}.1 was read as {node}. A spreadsheet or a script also writes "
                f"{node.layer}.10 that way: write heads like {node} to be sure."
            )
        roles = {role: tuple(dict.fromkeys(nodes)) for role, nodes in self.roles.items()}
        return Circuit(node_set(self.sites), name, roles, caveats=tuple(caveats))
