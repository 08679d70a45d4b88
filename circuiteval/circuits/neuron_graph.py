"""The graph whose components are the MLPs' neurons, with or without the heads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from circuiteval.circuits.components import Node, Positions, merged_positions
from circuiteval.circuits.graph import MOST_LISTED, Selection, Tenths, Words
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import HEADS, MLPS, NEURON_LEVEL, NEURONS, SiteKind
from circuiteval.core import listed

DRAWN = {"uniform": "any layer", "layer": "the same layer"}


@dataclass(frozen=True)
class NeuronGraph(NodeGraph):
    d_mlp: int | None = None  # here it is compared, since it numbers the components

    level = NEURON_LEVEL
    published_suffix = "_neurons"
    patched_one_by_one = False
    most_restored_alone = 300
    sized_by_weights = True

    @property
    def plural(self) -> str:
        return listed([f"{kind.noun}s" for kind in self.kinds])

    @property
    def words(self) -> Words:
        definition = (
            "A neuron is one input coordinate of an MLP's down projection, after the activation function and any gate. "
            "That projection's bias is never ablated."
        )
        alike = f"as many {self.plural} as the circuit"
        return Words(
            circuit="neuron circuit",
            definition=f"{definition} {super().words.definition}".strip(),
            ablated="An ablated node's output" if HEADS in self.kinds else "An ablated neuron's value",
            random_sets={match: f"{alike}, each from {how} and with its positions" for match, how in DRAWN.items()},
            heads_read="It read only the circuit's heads, beside random sets of heads.",
        )

    def _of_mlp(self, name: str) -> range:
        """Return the numbers of the neurons for which a name such as `M3` stands; none for any other name."""
        found = MLPS.parse(name)
        first = self.nodes.number_of(Node(found[0], 0, NEURONS)) if found else None
        return range(0) if first is None else range(first, first + len(self.nodes.spans[NEURONS]))

    def named(self, members: Mapping[str, Sequence[str]]) -> Selection:
        """Return the selection with these names at these positions. An MLP's name stands for all its neurons."""
        whole = {name: at for name, at in members.items() if self._of_mlp(name)}
        single = super().named({name: at for name, at in members.items() if name not in whole})
        if not whole:
            return single
        own = dict(single.at)
        placed = [(i, own.get(i, ())) for i in single.indices]
        at = merged_positions([*placed, *((i, tuple(at)) for name, at in whole.items() for i in self._of_mlp(name))])
        return self.select(at, at)

    def listing(self, selection: Selection) -> dict[str, Positions]:
        """Name an MLP in place of its neurons, where all of them are members at the same positions."""
        at = dict(selection.at)
        listing: dict[str, Positions] = {}
        for numbers in np.arange(len(self)).reshape(self.n_layers, -1):
            members = numbers[selection.mask[numbers]].tolist()
            mlp = str(Node.mlp(self.nodes[numbers[0]].layer))
            neurons = self._of_mlp(mlp)
            is_whole = selection.mask[neurons.start : neurons.stop].all() and len({at.get(i) for i in neurons}) == 1
            listing |= {str(self.nodes[i]): at.get(i, ()) for i in members if not (is_whole and i in neurons)}
            if is_whole:
                listing[mlp] = at.get(neurons.start, ())
        return listing

    def covered_by(self, names: Iterable[str]) -> np.ndarray:
        names = list(names)
        mask = super().covered_by(names)
        for neurons in map(self._of_mlp, names):
            mask[neurons.start : neurons.stop] = True
        return mask

    def whole_nodes_in(self, selection: Selection) -> Selection:
        mlps = self.nodes.by_layer(selection.mask, NEURONS).any(axis=1)
        graph = NodeGraph("heads_and_mlps", self.n_layers, self.n_heads, d_mlp=self.d_mlp)
        return graph.masked(np.column_stack([self.heads_in(selection), mlps]))

    def as_heads(self, selection: Selection) -> Selection:
        return NodeGraph("heads", self.n_layers, self.n_heads, d_mlp=self.d_mlp).masked(self.heads_in(selection))

    def describe(self, selection: Selection) -> str:
        neurons = sum(NEURONS.parse(name) is not None for name in self.listing(selection))
        return self.describe_many(selection) if neurons > MOST_LISTED else super().describe(selection)

    # Most neurons barely differ from their ablated values, so anything beats neurons that are drawn uniformly.

    def activity_places(self, selection: Selection) -> list[Positions]:
        at = dict(selection.at)
        neurons = self.nodes.of_kind(NEURONS)[self.nodes.by_layer(selection.mask, NEURONS)]
        return sorted({at.get(i, ()) for i in neurons.tolist()})

    def draws_like(
        self, selection: Selection, match: str, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Iterator[Selection]:
        """Yield sets with a node for each member: of its kind and tenth, and with `match="layer"` of its layer."""
        numbers = {kind: self.nodes.of_kind(kind) for kind in self.kinds}
        at = dict(selection.at)
        wanted: Counter[tuple[SiteKind, int | None, Positions, int | None]] = Counter()
        for i in selection.indices:
            layer, _, kind = self.nodes[i]
            place = at.get(i, ())
            tenth = int(tenths[place][i]) if tenths and kind == NEURONS else None
            wanted[kind, layer if match == "layer" else None, place, tenth] += 1
        while True:
            # Each node has its own luck, so one that rounding moves to the next tenth changes no other's draw.
            luck = rng.random(len(self))
            placed: dict[int, Positions] = {}
            for (kind, own_layer, place, tenth), count in wanted.items():
                pool = numbers[kind].ravel() if own_layer is None else numbers[kind][own_layer]
                # A tenth runs short only where members at other positions have used it up. The nearest then serves.
                cost = luck[pool] + (np.abs(tenths[place][pool] - tenth) if tenths and tenth is not None else 0)
                chosen = pool[np.argpartition(cost, count - 1)[:count]]
                luck[chosen] = np.inf
                placed |= dict.fromkeys(chosen.tolist() if place else (), place)
            yield self.select(np.flatnonzero(np.isinf(luck)), placed)

    def inflated(
        self, selection: Selection, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Selection | None:
        """Add one node, which is as like a random member as any: in kind, then in layer, and then in tenth."""
        if not selection or selection.mask.all():
            return super().inflated(selection, rng)
        member = int(rng.choice(selection.indices))
        layer, _, kind = self.nodes[member]
        at = dict(selection.at)
        place = at.get(member, ())
        pool = self.nodes.of_kind(kind)
        pools = (pool[layer], pool.ravel(), np.arange(len(self)))
        free = next(spare for each in pools if len(spare := each[~selection.mask[each]]))
        if tenths and kind == NEURONS:
            distance = np.abs(tenths[place][free] - tenths[place][member])
            free = free[distance == distance.min()]
        added = int(rng.choice(free))
        return self.select([*selection.indices, added], at | {added: place})
