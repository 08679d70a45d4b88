"""How a model's edges are numbered and named. There is one from every source to every later destination.

1. The sources are the token embedding, and then each layer's heads and its MLP.
2. The destinations are each layer's q, k and v inputs and its MLP's input, and then the logits.
3. A destination reads the first `reach` sources. So the edges are the left part of each row of a
   [destination, source] matrix, and they are numbered row by row.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from circuiteval.circuits.components import ARROW, INPUT, PORTS, Destination, EdgeSource, Node
from circuiteval.circuits.graph import Graph
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import EMBEDDING, Site


class EdgeNumbering(Graph):
    """The part of `EdgeGraph` that knows nothing of circuits."""

    @cached_property
    def node_graph(self) -> NodeGraph:
        """The heads and MLPs. Each one's number is 1 less than its number as a source."""
        return NodeGraph("heads_and_mlps", self.n_layers, self.n_heads, d_mlp=self.d_mlp)

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """The sites whose units are the sources, in that order."""
        return EMBEDDING, *self.node_graph.sites

    @cached_property
    def sources(self) -> list[EdgeSource]:
        return [None, *self.nodes]

    @cached_property
    def destinations(self) -> list[Destination]:
        every = []
        for layer in range(self.n_layers):
            every += [Destination(Node(layer, head), port) for port in PORTS for head in range(self.n_heads)]
            every.append(Destination(Node.mlp(layer)))
        return [*every, Destination(None)]

    def head_sources(self, layer: int) -> slice:
        return slice(self.mlp_source(layer) - self.n_heads, self.mlp_source(layer))

    def mlp_source(self, layer: int) -> int:
        return (layer + 1) * (self.n_heads + 1)

    def head_destinations(self, layer: int) -> slice:
        """Return the range that holds every head's q, then every head's k, then every head's v."""
        return slice(self.mlp_destination(layer) - len(PORTS) * self.n_heads, self.mlp_destination(layer))

    def mlp_destination(self, layer: int) -> int:
        return (layer + 1) * (len(PORTS) * self.n_heads + 1) - 1

    @cached_property
    def owner(self) -> np.ndarray:
        """For each destination, the source whose input it is. For the logits, one past the last."""
        index = {source: i for i, source in enumerate(self.sources) if source}
        return np.array([index[node] if node else len(self.sources) for node, _ in self.destinations])

    @cached_property
    def reach(self) -> np.ndarray:
        """For each destination, how many sources it reads."""
        reach = np.full(len(self.destinations), len(self.sources))
        for layer in range(self.n_layers):
            heads = self.head_sources(layer)
            reach[self.head_destinations(layer)] = heads.start
            reach[self.mlp_destination(layer)] = heads.start if self.parallel else heads.stop
        return reach

    @cached_property
    def first_edge(self) -> np.ndarray:
        """For each destination, the number of its edge from the input."""
        return np.cumsum(self.reach) - self.reach

    def ends(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and the destination of each edge."""
        destination = np.searchsorted(self.first_edge, edges, side="right") - 1
        return edges - self.first_edge[destination], destination

    @cached_property
    def possible(self) -> np.ndarray:
        """Whether there is an edge, as [destination, source]."""
        return np.arange(len(self.sources)) < self.reach[:, None]

    def matrix(self, mask: np.ndarray) -> np.ndarray:
        """Arrange a value for each edge as [destination, source]."""
        matrix = np.zeros(self.possible.shape, dtype=mask.dtype)
        matrix[self.possible] = mask
        return matrix

    def __len__(self) -> int:
        return int(self.reach.sum())

    @cached_property
    def _end_names(self) -> tuple[list[str], list[str]]:
        return [str(source or INPUT) for source in self.sources], list(map(str, self.destinations))

    def _pairs(self, members: Iterable[int]) -> Iterator[tuple[int, int]]:
        source, destination = self.ends(np.fromiter(members, dtype=int))
        return zip(source.tolist(), destination.tolist(), strict=True)

    def names_of(self, members: Iterable[int]) -> list[str]:
        sources, destinations = self._end_names
        return [f"{sources[source]}{ARROW}{destinations[destination]}" for source, destination in self._pairs(members)]

    @cached_property
    def _end_numbers(self) -> list[dict[str, int]]:
        return [{name: i for i, name in enumerate(names)} for names in self._end_names]

    def number_of(self, name: str) -> int | None:
        sources, destinations = self._end_numbers
        start, _, end = name.partition(ARROW)
        if start not in sources or end not in destinations or sources[start] >= self.reach[destinations[end]]:
            return None
        return int(self.first_edge[destinations[end]]) + sources[start]
