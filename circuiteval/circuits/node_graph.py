"""The graph whose components are the units of its sites, such as a model's heads and MLPs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from circuiteval.circuits.components import Node, Positions, counted_kinds
from circuiteval.circuits.graph import Graph, Selection, Tenths, Words
from circuiteval.circuits.sites import HEADS, MLPS, NODES, WHOLE, SiteKind
from circuiteval.core import listed

DRAWN = {"uniform": "uniformly", "layer": "from the same layers"}


class _StoredNodes(BaseModel, strict=True):
    circuit_nodes: dict[str, list[str]]


class NodeGraph(Graph):
    level = NODES
    file_key = NODES
    noun = "node"
    most_in_a_name = 3

    @property
    def words(self) -> Words:
        # A circuit of heads alone is said to have no MLPs, and so are its random sets.
        kinds = (HEADS, MLPS) if self.kinds == (HEADS,) else self.kinds
        alike = f"as many {listed([f'{kind.noun}s' for kind in kinds])} as the circuit"
        return Words(
            circuit="circuit",
            definition="A head's output is taken before its output projection." if HEADS in kinds else "",
            ablated="An ablated node's output",
            random_sets={match: f"{alike}, drawn {how} and given its positions" for match, how in DRAWN.items()},
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def names_of(self, members: Iterable[int]) -> list[str]:
        return [str(self.nodes[i]) for i in members]

    def number_of(self, name: str) -> int | None:
        for kind in self.kinds:
            if found := kind.parse(name):
                return self.nodes.number_of(Node(*found, kind))
        return None

    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        """Give a column such as `head` to each kind of site with numbered units. It is -1 for the other kinds."""
        nodes = [self.nodes[i] for i in members]
        numbered = [kind for kind in self.kinds if kind.count_units]
        numbers = {kind.noun: [node.unit if node.kind == kind else WHOLE for node in nodes] for kind in numbered}
        return {"node": self.names_of(members), "layer": [node.layer for node in nodes], **numbers}

    def draws_like(
        self, selection: Selection, match: str, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Iterator[Selection]:
        """Yield sets with as many nodes of each kind; with `match="layer"`, as many in each layer.

        Nodes take over the positions in order of depth, so a random set, too, acts early where the circuit does.
        """
        strata = [(node.kind, node.layer if match == "layer" else 0) for node in self.nodes]
        pools = defaultdict(list)
        for i, stratum in enumerate(strata):
            pools[stratum].append(i)
        at = dict(selection.at)
        taken = defaultdict(list)
        for i in sorted(selection.indices, key=self.nodes.__getitem__):
            taken[strata[i]].append(at.get(i, ()))
        while True:
            placed: dict[int, Positions] = {}
            for stratum, places in taken.items():
                chosen = np.sort(rng.choice(pools[stratum], len(places), replace=False))
                placed.update(zip(chosen.tolist(), places, strict=True))
            yield self.select(placed, placed)

    def inflated(
        self, selection: Selection, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Selection | None:
        """Add one node. It gets the positions of a member in the nearest layer, as a random set's nodes would."""
        if selection.mask.all():
            return None
        added = int(rng.choice(np.flatnonzero(~selection.mask)))
        members = rng.permutation(selection.indices).tolist()
        nearest = min(members, key=lambda i: abs(self.nodes[i].layer - self.nodes[added].layer), default=added)
        at = dict(selection.at)
        return self.select([*members, added], at | {added: at.get(nearest, ())})

    def weight_share(self, selection: Selection, weights: Mapping[SiteKind, float]) -> float | None:
        if len(self.kinds) == 1:
            return None
        each = np.empty(len(self))
        for kind in self.kinds:
            self.nodes.by_layer(each, kind)[:] = weights[kind]
        return float(each[selection.mask].sum() / each.sum())

    def read_members(self, record: Mapping[str, Any]) -> Selection:
        return self.named(_StoredNodes.model_validate(record).circuit_nodes)

    def counted(self, selection: Selection) -> str:
        return counted_kinds({kind: int(self.nodes.by_layer(selection.mask, kind).sum()) for kind in self.kinds})

    def size_of(self, selection: Selection) -> str:
        return f"{self.counted(selection)} out of {self}" if len(self.kinds) > 1 else super().size_of(selection)

    def describe(self, selection: Selection) -> str:
        by_position = defaultdict(list)
        for name, at in self.listing(selection).items():
            by_position[listed(at) or "every position"].append(name)
        members = "; ".join(f"{listed(names)} at {at}" for at, names in by_position.items())
        return f"consists of {members}, counting from 0" if selection else ""
