"""The graph whose components are a model's heads, or its heads and MLPs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from circuiteval.circuits.graph import Graph, Positions, Selection
from circuiteval.circuits.nodes import MLP, Node, counted_nodes
from circuiteval.core.seeds import SetsFor, Stream, generator


class NodeGraph(Graph):
    """Numbered layer by layer, with a layer's MLP after its heads."""

    level, noun = "nodes", "node"

    @cached_property
    def nodes(self) -> list[Node]:
        heads = [*range(self.n_heads), *([MLP] if self.mlps else [])]
        return [Node(layer, head) for layer in range(self.n_layers) for head in heads]

    @cached_property
    def names(self) -> list[str]:
        return [str(node) for node in self.nodes]

    @property
    def never_ablated(self) -> str:
        if self.mlps:
            return "the embeddings still run, but MLPs are ablated like heads"
        return "all MLPs still run, as do the embeddings"

    def counted(self, selection: Selection) -> str:
        return counted_nodes([self.nodes[i] for i in selection.indices])

    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        """An MLP's `head` is -1."""
        nodes = [self.nodes[i] for i in members]
        return {"node": self.names_of(members), "layer": [n.layer for n in nodes], "head": [n.head for n in nodes]}

    def heads_in(self, selection: Selection) -> np.ndarray:
        return selection.mask.reshape(self.n_layers, -1)[:, : self.n_heads]

    def draws_like(self, selection: Selection, seed: int, match: str, use: SetsFor) -> Iterator[Selection]:
        """With as many heads and as many MLPs; with `match="layer"`, as many in each layer.

        Nodes take over the positions in order of depth, so a random set, too, acts early where the circuit does.
        """
        pools, taken, at = defaultdict(list), defaultdict(list), dict(selection.at)
        strata = [(node.is_mlp, node.layer if match == "layer" else 0) for node in self.nodes]
        for i, stratum in enumerate(strata):
            pools[stratum].append(i)
        for i in sorted(selection.indices, key=self.nodes.__getitem__):
            taken[strata[i]].append(at.get(i, ()))
        rng = generator(seed, Stream.RANDOM_SETS, use)
        while True:
            placed: dict[int, Positions] = {}
            for stratum, places in taken.items():
                chosen = np.sort(rng.choice(pools[stratum], len(places), replace=False))
                placed.update(zip(chosen.tolist(), places, strict=True))
            yield self.select(placed, placed)

    def inflated(self, selection: Selection, rng: np.random.Generator) -> Selection | None:
        """One more node. It stands where a member of the nearest layer does, as a random set's nodes would."""
        if selection.mask.all():
            return None
        added, at = int(rng.choice(np.flatnonzero(~selection.mask))), dict(selection.at)
        members = rng.permutation(selection.indices).tolist()
        nearest = min(members, key=lambda i: abs(self.nodes[i].layer - self.nodes[added].layer), default=added)
        return self.select([*members, added], at | {added: at.get(nearest, ())})
