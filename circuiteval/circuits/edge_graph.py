"""The graph whose components are edges: one from every source to every later destination.

1. The sources are the token embedding, and then each layer's heads and its MLP.
2. The destinations are each layer's q, k and v inputs and its MLP's input, and then the logits.
3. A destination reads the first `reach` sources. So the edges are the left part of each row of a
   [destination, source] matrix, and they are numbered row by row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from circuiteval.circuits import random_edges
from circuiteval.circuits.edges import ARROW, INPUT, PORTS, Destination, Source
from circuiteval.circuits.graph import Graph, Selection
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Node
from circuiteval.core import counted
from circuiteval.core.seeds import SetsFor, Stream, generator

EDGES = "edges"  # the name of the level, and of its one universe


@dataclass(frozen=True)
class EdgeGraph(Graph):
    parallel: bool = False  # whether a layer's heads don't feed its MLP

    level, noun = EDGES, "edge"

    @cached_property
    def node_graph(self) -> NodeGraph:
        """Its nodes are numbered as the sources are, less 1."""
        return NodeGraph("heads_and_mlps", self.n_layers, self.n_heads)

    @cached_property
    def sources(self) -> list[Source]:
        return [None, *self.node_graph.nodes]

    @cached_property
    def destinations(self) -> list[Destination]:
        every = []
        for layer in range(self.n_layers):
            *heads, mlp = self.sources[self.head_sources(layer).start : self.mlp_source(layer) + 1]
            every += [*(Destination(head, port) for port in PORTS for head in heads), Destination(mlp)]
        return [*every, Destination(None)]

    def head_sources(self, layer: int) -> slice:
        return slice(self.mlp_source(layer) - self.n_heads, self.mlp_source(layer))

    def mlp_source(self, layer: int) -> int:
        return (layer + 1) * (self.n_heads + 1)

    def head_destinations(self, layer: int) -> slice:
        """Every head's q, then every head's k, then every head's v."""
        return slice(self.mlp_destination(layer) - len(PORTS) * self.n_heads, self.mlp_destination(layer))

    def mlp_destination(self, layer: int) -> int:
        return (layer + 1) * (len(PORTS) * self.n_heads + 1) - 1

    @cached_property
    def owner(self) -> np.ndarray:
        """[destination]: the source whose input it is. For the logits, one past the last."""
        index = {source: i for i, source in enumerate(self.sources) if source}
        return np.array([index[node] if node else len(self.sources) for node, _ in self.destinations])

    @cached_property
    def reach(self) -> np.ndarray:
        """[destination]: how many sources it reads."""

        def of(node: Node | None) -> int:
            if node is None:
                return len(self.sources)
            heads = self.head_sources(node.layer)
            return heads.stop if node.is_mlp and not self.parallel else heads.start

        return np.array([of(node) for node, _ in self.destinations])

    @cached_property
    def first_edge(self) -> np.ndarray:
        """[destination]: the number of its edge from the input."""
        return np.cumsum(self.reach) - self.reach

    def ends(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source and the destination of each."""
        destination = np.searchsorted(self.first_edge, edges, side="right") - 1
        return edges - self.first_edge[destination], destination

    @cached_property
    def possible(self) -> np.ndarray:
        """[destination, source]: whether there is an edge."""
        return np.arange(len(self.sources)) < self.reach[:, None]

    def matrix(self, mask: np.ndarray) -> np.ndarray:
        """A value for each edge as [destination, source]."""
        matrix = np.zeros(self.possible.shape, dtype=mask.dtype)
        matrix[self.possible] = mask
        return matrix

    def __len__(self) -> int:
        return int(self.reach.sum())

    @cached_property
    def names(self) -> list[str]:
        return self.names_of(range(len(self)))

    def names_of(self, members: Iterable[int]) -> list[str]:
        sources, destinations = self._end_names
        pairs = zip(*(end.tolist() for end in self.ends(np.fromiter(members, dtype=int))), strict=True)
        return [f"{sources[source]}{ARROW}{destinations[destination]}" for source, destination in pairs]

    def contents(self, selection: Selection) -> object:
        return [self.n_layers, self.n_heads, self.parallel, sha256(selection.bits).hexdigest()]

    @cached_property
    def _end_names(self) -> tuple[list[str], list[str]]:
        return [str(source or INPUT) for source in self.sources], list(map(str, self.destinations))

    def named(self, members: Mapping[str, Sequence[str]]) -> Selection:
        sources, destinations = ({name: i for i, name in enumerate(names)} for names in self._end_names)
        matrix = np.zeros_like(self.possible)
        for name in members:
            start, _, end = name.partition(ARROW)
            if start not in sources or end not in destinations or not self.possible[destinations[end], sources[start]]:
                raise ValueError(f"{name} isn't among {self}")
            matrix[destinations[end], sources[start]] = True
        return self.masked(matrix[self.possible])

    @property
    def never_ablated(self) -> str:
        return (
            "the token embedding is ablated like any source; position embeddings and attention's output bias never are"
        )

    def counted(self, selection: Selection) -> str:
        return counted(len(selection), self.noun)

    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        ends = zip(self._end_names, self.ends(np.array(members, dtype=int)), strict=True)
        sources, destinations = (np.array(names, dtype=object)[index].tolist() for names, index in ends)
        return {"edge": self.names_of(members), "source": sources, "destination": destinations}

    def nodes_in(self, selection: Selection) -> Selection:
        """The heads and MLPs at either end of its edges."""
        source, destination = self.ends(np.flatnonzero(selection.mask))
        touched = np.zeros(len(self.sources) + 1, dtype=bool)
        touched[source] = touched[self.owner[destination]] = True
        return self.node_graph.masked(touched[1:-1])

    def heads_in(self, selection: Selection) -> np.ndarray:
        return self.node_graph.heads_in(self.nodes_in(selection))

    def pruned(self, selection: Selection) -> Selection:
        """The edges that lie on a path from the input to the logits.

        Dropping the nodes with no edge in or none out, until there are no more, leaves the same.
        """
        matrix = self.matrix(selection.mask)
        fed, read = np.zeros((2, len(self.sources) + 1), dtype=bool)
        fed[0] = read[-1] = True
        used = np.flatnonzero(matrix.any(axis=1))
        for destination in used:
            fed[self.owner[destination]] |= (matrix[destination] & fed[:-1]).any()
        for destination in used[::-1]:
            read[:-1] |= matrix[destination] & read[self.owner[destination]]
        return self.masked((matrix & fed[:-1] & read[self.owner, None])[self.possible])

    def draws_like(self, selection: Selection, seed: int, match: str, use: SetsFor) -> Iterator[Selection]:
        """Random paths with as many edges; with `match="layer"`, the same wiring between other heads."""
        rng = generator(seed, Stream.RANDOM_SETS, use)
        draw = random_edges.with_other_heads if match == "layer" else random_edges.joined_paths
        while True:
            yield self.masked(draw(self, selection.mask, rng))

    def inflated(self, selection: Selection, rng: np.random.Generator) -> Selection | None:
        """One more path from the input to the logits, of which one edge at least is new."""
        mask = random_edges.with_another_path(self, selection.mask, rng)
        return None if mask is None else self.masked(mask)
