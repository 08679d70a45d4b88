"""Nodes and edges, as a circuit names them before it is placed in a model."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from circuiteval.circuits.sites import HEADS, MLPS, NEURONS, UNIVERSES, WHOLE, SiteKind, node_universes, site_kinds
from circuiteval.core import InputError, counted, listed

INPUT = "input"
LOGITS = "logits"
PORTS = ("q", "k", "v")
ARROW = "->"

EdgeChoice = Literal["top", "greedy"]
Positions = tuple[str, ...]  # names such as S2 or END; none means every position
Key = TypeVar("Key")


class Node(NamedTuple):
    """One unit of a site. `Node(9, 6)` is head 6 of layer 9."""

    layer: int
    unit: int
    kind: SiteKind = HEADS

    @classmethod
    def mlp(cls, layer: int) -> "Node":
        return cls(layer, WHOLE, MLPS)

    @classmethod
    def named(cls, name: str) -> "Node | None":
        """Return the node that a name spells as its kind of site declares, if it does."""
        return next((cls(*place, kind) for kind in site_kinds() if (place := kind.parse(name))), None)

    @property
    def is_mlp(self) -> bool:
        return self.kind == MLPS

    def __str__(self) -> str:
        return self.kind.spelling.format(layer=self.layer, unit=self.unit)


class Member(NamedTuple):
    """A node of a circuit, with the positions at which it belongs to it."""

    node: Node
    at: Positions = ()


def merged_positions(placed: Iterable[tuple[Key, Positions]]) -> dict[Key, Positions]:
    """Return each component once, with all of its positions in order. One that is listed with none has none."""
    places: dict[Key, list[Positions]] = {}
    for key, at in placed:
        places.setdefault(key, []).append(at)
    return {key: tuple(sorted({name for at in ats for name in at})) if all(ats) else () for key, ats in places.items()}


def node_set(members: Iterable[Member]) -> tuple[Member, ...]:
    """Return the members sorted, each node once with all of its positions, so that equal sets are equal tuples."""
    return tuple(Member(*each) for each in sorted(merged_positions(members).items()))


def universe_of(nodes: Iterable[Node]) -> str:
    """Return the name of the smallest universe that holds these nodes."""
    needed = {node.kind for node in nodes}
    if NEURONS in needed:
        needed.discard(MLPS)  # it stands for its neurons
    holding = [name for name in node_universes() if needed <= set(UNIVERSES[name].kinds)]
    if not holding:
        nouns = listed(sorted(f"{kind.noun}s" for kind in needed))
        raise InputError(f"No universe holds {nouns} together. Leave one kind out of the circuit.")
    return min(holding, key=lambda name: len(UNIVERSES[name].kinds))


def counted_nodes(nodes: Collection[Node], kinds: Sequence[SiteKind] = ()) -> str:
    """Count nodes in words, such as `10 heads and 8 MLPs`."""
    none = dict.fromkeys(kinds or UNIVERSES[universe_of(nodes)].kinds, 0)
    return counted_kinds({**none, **Counter(node.kind for node in nodes)})


def counted_kinds(counts: Mapping[SiteKind, int]) -> str:
    """Put counts of nodes in words. The first kind is named even where there is none of it."""
    first, *others = counts
    return listed([counted(counts[kind], kind.noun) for kind in [first, *filter(counts.get, others)]])


EdgeSource = Node | None  # None is the token embedding


class Destination(NamedTuple):
    """An input that reads the residual stream. A head with no port stands for its q, k and v."""

    node: Node | None  # None is the logits
    port: str = ""

    def __str__(self) -> str:
        return f"{self.node or LOGITS}.{self.port}".removesuffix(".")


class Edge(NamedTuple):
    source: EdgeSource
    destination: Destination

    def __str__(self) -> str:
        return f"{self.source or INPUT}{ARROW}{self.destination}"


@dataclass(frozen=True, eq=False)
class Wiring:
    """The edges that a file lists. They are arrays, since a graph may have millions."""

    sources: tuple[EdgeSource, ...]
    destinations: tuple[Destination, ...]
    pairs: np.ndarray  # [edge, 2]: into `sources` and into `destinations`
    marked: np.ndarray  # [edge]: whether it is in the circuit
    scores: np.ndarray | None = None  # [edge]: NaN where one has none
    convention: str | None = None  # what the scores are, with helpful positive; None where their sign isn't known
    caveats: tuple[str, ...] = ()  # about its file, where that is judged as edges
    shared_keys: bool = False  # whether its k and v are numbered by key-value head, where a model groups its queries
    at: Mapping[int, Positions] = field(default_factory=dict)  # by edge, for those that have positions

    @classmethod
    def of(
        cls, marked: Iterable[Edge], scores: dict[Edge, float] | None = None, at: Mapping[Edge, Positions] | None = None
    ) -> "Wiring":
        """Return the wiring with these edges marked, and with any others that have a score."""
        chosen = dict.fromkeys(marked)
        edges = list(chosen | (scores or {}))
        sources: dict[EdgeSource, int] = {}
        destinations: dict[Destination, int] = {}
        pairs = [(sources.setdefault(s, len(sources)), destinations.setdefault(d, len(destinations))) for s, d in edges]
        is_in = np.array([edge in chosen for edge in edges], dtype=bool)
        values = np.array([scores.get(edge, np.nan) for edge in edges]) if scores else None
        placed = {i: at[edge] for i, edge in enumerate(edges) if at.get(edge)} if at else {}
        ends = np.array(pairs, dtype=int).reshape(-1, 2)
        return cls(tuple(sources), tuple(destinations), ends, is_in, values, at=placed)

    def edge(self, index: int) -> Edge:
        source, destination = self.pairs[index]
        return Edge(self.sources[source], self.destinations[destination])

    @property
    def nodes(self) -> set[Node]:
        """The heads and MLPs at either end of a marked edge."""
        sources, destinations = (np.unique(ends) for ends in self.pairs[self.marked].T)
        ends = {self.sources[i] for i in sources} | {self.destinations[i].node for i in destinations}
        return {node for node in ends if node is not None}

    @property
    def source_positions(self) -> dict[EdgeSource, Positions]:
        """Where each source's output is kept: at the positions of its marked edges or, if none is marked, of all."""
        if not self.at:
            return {}
        edges = np.flatnonzero(self.marked | ~self.marked.any()).tolist()
        return merged_positions((self.sources[self.pairs[i, 0]], self.at.get(i, ())) for i in edges)

    @property
    def scored(self) -> np.ndarray:
        return np.zeros_like(self.marked) if self.scores is None else ~np.isnan(self.scores)

    def outgoing(self) -> dict[EdgeSource, float]:
        """Sum the scores of each source's edges. To first order, ablating a node is ablating all that leave it."""
        assert self.scores is not None
        sums = np.bincount(self.pairs[:, 0], np.nan_to_num(self.scores), len(self.sources))
        return dict(zip(self.sources, sums.tolist(), strict=True))
