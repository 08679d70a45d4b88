"""Edges, as a file names them before they are placed in a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from circuiteval.circuits.nodes import Node

INPUT = "input"
LOGITS = "logits"
PORTS = ("q", "k", "v")
ARROW = "->"

EdgeSource = Node | None  # None is the token embedding
EdgeChoice = Literal["top", "greedy"]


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

    @classmethod
    def of(cls, marked: Iterable[Edge], scores: dict[Edge, float] | None = None) -> "Wiring":
        """Return the wiring with these edges marked, and with any others that have a score."""
        chosen = dict.fromkeys(marked)
        edges = list(chosen | (scores or {}))
        sources: dict[EdgeSource, int] = {}
        destinations: dict[Destination, int] = {}
        pairs = [(sources.setdefault(s, len(sources)), destinations.setdefault(d, len(destinations))) for s, d in edges]
        return cls(
            tuple(sources),
            tuple(destinations),
            np.array(pairs, dtype=int).reshape(-1, 2),
            np.array([edge in chosen for edge in edges], dtype=bool),
            np.array([scores.get(edge, np.nan) for edge in edges]) if scores else None,
        )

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
    def scored(self) -> np.ndarray:
        return np.zeros_like(self.marked) if self.scores is None else ~np.isnan(self.scores)

    def outgoing(self) -> dict[EdgeSource, float]:
        """Sum the scores of each source's edges. To first order, ablating a node is ablating all that leave it."""
        assert self.scores is not None
        sums = np.bincount(self.pairs[:, 0], np.nan_to_num(self.scores), len(self.sources))
        return dict(zip(self.sources, sums.tolist(), strict=True))


def stages(
    sources: Iterable[EdgeSource], destinations: Iterable[Destination], parallel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return when each source writes, and when each destination reads. An edge leads to a later stage."""
    writes = [-1 if node is None else 2 * node.layer + node.is_mlp for node in sources]
    reads = [np.inf if node is None else 2 * node.layer + (node.is_mlp and not parallel) for node, _ in destinations]
    return np.array(writes), np.array(reads)
