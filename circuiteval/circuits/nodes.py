"""Heads and MLPs, as a circuit names them before there is a model to hold them against."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from circuiteval.core import counted

Universe = Literal["heads", "heads_and_mlps"]
MLP = -1


class Node(NamedTuple):
    """An attention head, or the layer's MLP when `head` is `MLP`."""

    layer: int
    head: int

    @property
    def is_mlp(self) -> bool:
        return self.head == MLP

    def __str__(self) -> str:
        return f"M{self.layer}" if self.is_mlp else f"L{self.layer}H{self.head}"


class Site(NamedTuple):
    """A node at named positions, or at every position when `at` is empty."""

    node: Node
    at: tuple[str, ...] = ()


# Sorted, with each node once, so that equal sets are equal tuples. Build one with `node_set`.
NodeSet = tuple[Site, ...]


def node_set(sites: Iterable[Site]) -> NodeSet:
    """A node that is named twice stands at all of its positions."""
    places: dict[Node, list[tuple[str, ...]]] = {}
    for site in sites:
        places.setdefault(site.node, []).append(site.at)
    return tuple(
        Site(node, tuple(sorted({name for at in ats for name in at})) if all(ats) else ())
        for node, ats in sorted(places.items())
    )


def smallest_universe(nodes: Iterable[Node]) -> Universe:
    return "heads_and_mlps" if any(node.is_mlp for node in nodes) else "heads"


def counted_nodes(nodes: Collection[Node]) -> str:
    """Such as `10 heads and 8 MLPs`."""
    mlps = sum(node.is_mlp for node in nodes)
    return counted(len(nodes) - mlps, "head") + (f" and {counted(mlps, 'MLP')}" if mlps else "")
