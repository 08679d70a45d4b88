"""How a model's edges are numbered. There is one from every source to every later destination.

1. The sources are the token embedding, and then each layer's heads and its MLP.
2. The destinations are each layer's q, k and v inputs and its MLP's input, and then the logits.
3. A destination reads the first `reach` sources. So the edges are the left part of each row of a
   [destination, source] matrix, and they are numbered row by row.
"""

from functools import cached_property

import numpy as np

from circuiteval.circuits.edges import PORTS, Destination, EdgeSource
from circuiteval.circuits.graph import Graph
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Node
from circuiteval.circuits.sites import EMBEDDING, Site


class EdgeNumbering(Graph):
    """The part of `EdgeGraph` that is arithmetic on indices."""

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

        def reach_of(node: Node | None) -> int:
            if node is None:
                return len(self.sources)
            heads = self.head_sources(node.layer)
            return heads.stop if node.is_mlp and not self.parallel else heads.start

        return np.array([reach_of(node) for node, _ in self.destinations])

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
