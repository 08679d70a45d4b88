"""Groups of nodes: those that act alike, or those that have one role."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from circuiteval.circuits import Node
from circuiteval.protocols.explanation.explain import words
from circuiteval.protocols.explanation.explain.measuring import Part

NO_ROLE = "no role"


def acting_alike(placed: Sequence[Part], figures: pd.DataFrame) -> list[Part]:
    """Group the nodes of one kind that have the same position and action, and attend to the same position.

    Where a node has no clear effect its position says little, and what it attends to from there is passed over.
    """
    groups: dict[tuple[str, Hashable], list[Node]] = defaultdict(list)
    for ((node,), position), row in zip(placed, figures.to_dict("records"), strict=True):
        attended = "" if row["action"] == "little" else words.attended(row)
        groups[position, (node.kind, row["action"], attended)].append(node)
    return [Part(tuple(nodes), position) for (position, _), nodes in groups.items()]


def by_role(placed: Sequence[Part], figures: pd.DataFrame, roles: Mapping[Node, str]) -> dict[str, Part]:
    """Group the nodes by role. A group stands at the position where its members' own effects add up to most."""
    nodes: dict[str, list[Node]] = defaultdict(list)
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for ((node,), position), effect in zip(placed, figures["effect"], strict=True):
        role = roles.get(node, NO_ROLE)
        nodes[role].append(node)
        sizes[role][position] += abs(effect)
    return {role: Part(tuple(nodes[role]), sizes[role].most_common(1)[0][0]) for role in nodes}
