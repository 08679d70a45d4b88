"""How a model's nodes are numbered. It is all arithmetic, since a model may have half a million neurons."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

import numpy as np

from circuiteval.circuits.components import Node
from circuiteval.circuits.sites import WHOLE, SiteKind


class Nodes:
    """All nodes in order: layer by layer, and within a layer, kind by kind."""

    def __init__(self, units: Mapping[SiteKind, int], n_layers: int) -> None:
        stops = accumulate(units.values())
        self.spans = {kind: range(stop - units[kind], stop) for kind, stop in zip(units, stops, strict=True)}
        self.per_layer = sum(units.values())
        self.n_layers = n_layers

    def __len__(self) -> int:
        return self.n_layers * self.per_layer

    def __getitem__(self, number: int) -> Node:
        layer, place = divmod(range(len(self))[number], self.per_layer)
        kind, span = next(each for each in self.spans.items() if place in each[1])
        return Node(layer, place - span.start if kind.count_units else WHOLE, kind)

    def __iter__(self) -> Iterator[Node]:
        return map(self.__getitem__, range(len(self)))

    def number_of(self, node: Node) -> int | None:
        """Return a node's number, or None if it isn't among these."""
        span = self.spans.get(node.kind, range(0))
        unit = node.unit if node.kind.count_units else 0
        if not (0 <= node.layer < self.n_layers and 0 <= unit < len(span)):
            return None
        return node.layer * self.per_layer + span[unit]

    def in_order(self, numbers: np.ndarray) -> np.ndarray:
        """Sort numbers as their nodes sort: by layer, and then by unit."""
        units = [np.arange(len(span)) if kind.count_units else [WHOLE] for kind, span in self.spans.items()]
        layer, place = np.divmod(numbers, self.per_layer)
        return numbers[np.lexsort((place, np.concatenate(units)[place], layer))]

    def by_layer(self, values: np.ndarray, kind: SiteKind) -> np.ndarray:
        """Return a view of one kind's part of a value for each node, as [layer, unit]."""
        span = self.spans[kind]
        return values.reshape(self.n_layers, self.per_layer)[:, span.start : span.stop]

    def of_kind(self, kind: SiteKind) -> np.ndarray:
        """Return the numbers of one kind's nodes, as [layer, unit]."""
        return self.by_layer(np.arange(len(self)), kind)
