"""Nodes, as a circuit names them before it is placed in a model."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from circuiteval.circuits.sites import HEADS, MLPS, UNIVERSES, WHOLE, SiteKind, node_universes
from circuiteval.core import InputError, counted, listed

Positions = tuple[str, ...]  # names such as S2 or END; none means every position


class Node(NamedTuple):
    """One unit of a site. `Node(9, 6)` is head 6 of layer 9."""

    layer: int
    unit: int
    kind: SiteKind = HEADS

    @classmethod
    def mlp(cls, layer: int) -> "Node":
        return cls(layer, WHOLE, MLPS)

    @property
    def is_mlp(self) -> bool:
        return self.kind == MLPS

    @property
    def digest_key(self) -> object:
        """Its form in a digest. Stored results are matched by digests, so that of a head or an MLP is fixed."""
        return [self.layer, self.unit] if self.kind in (HEADS, MLPS) else str(self)

    def __str__(self) -> str:
        return self.kind.spelling.format(layer=self.layer, unit=self.unit)


class Member(NamedTuple):
    """A node of a circuit, with the positions at which it belongs to it."""

    node: Node
    at: Positions = ()


def node_set(members: Iterable[Member]) -> tuple[Member, ...]:
    """Return the members sorted, with each node once, so that equal sets are equal tuples.

    A node that is named twice gets all of its positions.
    """
    places: dict[Node, list[Positions]] = {}
    for member in members:
        places.setdefault(member.node, []).append(member.at)
    return tuple(
        Member(node, tuple(sorted({name for at in ats for name in at})) if all(ats) else ())
        for node, ats in sorted(places.items())
    )


def universe_of(nodes: Iterable[Node]) -> str:
    """Return the name of the smallest universe that holds these nodes."""
    needed = {node.kind for node in nodes}
    holding = [name for name in node_universes() if needed <= set(UNIVERSES[name].kinds)]
    if not holding:
        nouns = listed(sorted(f"{kind.noun}s" for kind in needed))
        raise InputError(f"No universe holds {nouns} together. Leave one kind out of the circuit.")
    return min(holding, key=lambda name: len(UNIVERSES[name].kinds))


def counted_nodes(nodes: Collection[Node], kinds: Sequence[SiteKind] = ()) -> str:
    """Count nodes in words, such as `10 heads and 8 MLPs`. The first kind is named even where there is none of it."""
    first, *others = kinds or UNIVERSES[universe_of(nodes)].kinds
    counts = Counter(node.kind for node in nodes)
    return listed([counted(counts[kind], kind.noun) for kind in [first, *filter(counts.get, others)]])
