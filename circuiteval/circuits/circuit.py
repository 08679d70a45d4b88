"""Nodes, circuits, and the universe that they are drawn from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from circuiteval.core.digest import digest
from circuiteval.core.errors import InputError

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

    def __str__(self) -> str:
        return f"{self.node}@{'|'.join(self.at)}" if self.at else str(self.node)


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


def everywhere(sites: NodeSet) -> NodeSet:
    return tuple(Site(site.node) for site in sites)


def position_names(sites: Iterable[Site]) -> tuple[str, ...]:
    return tuple(sorted({name for site in sites for name in site.at}))


@dataclass(frozen=True)
class Universe:
    """The nodes that may be ablated: all heads, and all MLPs too if the circuit names one."""

    n_layers: int
    n_heads: int
    mlps: bool

    @property
    def nodes(self) -> list[Node]:
        heads = [*range(self.n_heads), *([MLP] if self.mlps else [])]
        return [Node(layer, head) for layer in range(self.n_layers) for head in heads]

    def __len__(self) -> int:
        return self.n_layers * (self.n_heads + self.mlps)


@dataclass(frozen=True)
class Ranking:
    """Scores of nodes, signed so that a node that helps the task scores positive."""

    scores: Mapping[Node, float]
    convention: str  # in words: what the file's scores are, and whether their sign was turned
    ranked_on: frozenset[str] = frozenset()  # `Prompt.fingerprint` of the prompts behind the scores

    def best_first(self, absolute: bool = False) -> list[Node]:
        return sorted(self.scores, key=lambda n: (-(abs(self.scores[n]) if absolute else self.scores[n]), n))


@dataclass(frozen=True)
class Circuit:
    sites: NodeSet
    name: str = "inline"
    roles: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    model: str | None = None  # the model that it was found in; another is refused
    shape: tuple[int, int] | None = None  # (layers, heads) of that model, where the file says
    task: str | None = None
    source: str | None = None
    ranking: Ranking | None = None
    caveats: tuple[str, ...] = ()

    @property
    def nodes(self) -> list[Node]:
        return [site.node for site in self.sites]

    @property
    def digest(self) -> str:
        scores = sorted(self.ranking.scores.items()) if self.ranking else None
        return digest([self.sites, scores] if scores else self.sites)

    def role_of(self, node: Node) -> str:
        return ", ".join(role for role, nodes in self.roles.items() if node in nodes)

    def without_positions(self) -> "Circuit":
        return replace(self, sites=everywhere(self.sites))

    def top(self, k: int) -> "Circuit":
        """The `k` nodes with the highest scores."""
        if self.ranking is None:
            raise InputError(
                f"circuit.top_k needs scores, and circuit {self.name!r} has none. "
                "If its file has scores, give their sign as circuit.helpful; +protocol=patching writes a ranked file."
            )
        if not 1 <= k <= len(self.ranking.scores):
            raise InputError(f"circuit.top_k={k} must lie between 1 and {len(self.ranking.scores)}.")
        at = dict(self.sites)
        best = self.ranking.best_first()[:k]
        return replace(self, sites=node_set(Site(node, at.get(node, ())) for node in best))

    def universe(self, n_layers: int, n_heads: int) -> Universe:
        """The universe in a model of this shape. Refuses a circuit that doesn't fit it."""
        if self.shape and self.shape != (n_layers, n_heads):
            raise InputError(
                f"Circuit {self.name!r} is for a model with {self.shape[0]} layers of {self.shape[1]} heads, "
                f"but this one has {n_layers} of {n_heads}. Choose the model that it was found in."
            )
        for node in [*self.nodes, *(self.ranking.scores if self.ranking else ())]:
            if node.layer >= n_layers or node.head >= n_heads:
                raise InputError(
                    f"Circuit {self.name!r} names {node}, but the model has layers 0 to {n_layers - 1} "
                    f"and heads 0 to {n_heads - 1}. Both are counted from 0."
                )
        return Universe(n_layers, n_heads, any(node.is_mlp for node in self.nodes))
