"""The graph whose components are the edges between a model's heads and MLPs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from pydantic import BaseModel

from circuiteval.circuits import random_edges
from circuiteval.circuits.edge_numbering import EdgeNumbering
from circuiteval.circuits.edges import ARROW, INPUT
from circuiteval.circuits.graph import Drawing, Link, Selection, Words
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import EDGES
from circuiteval.core import counted
from circuiteval.core.seeds import SetsFor, Stream, generator

MOST_LISTED = 12  # edges that a sentence spells out
WORDS = Words(
    circuit="edge circuit",
    definition="An edge leads from the token embedding, a head or an MLP to a later head's query, key or value input, "
    "a later MLP or the logits, before their norms and at every position; each query head has its own key and value "
    "inputs. A kept edge carries its source's output in the same ablated run. Nodes with no edge in or none out were "
    "pruned.",
    ablated="Along an ablated edge, the source's output",
    random_sets={
        "uniform": "as many edges as the circuit, made by joining random paths from the input to the logits",
        "layer": "the circuit's wiring, and each layer's heads permuted at random",
    },
    heads_read="It read the heads on the circuit's edges, beside random sets of heads.",
)


class _StoredEdges(BaseModel, strict=True):
    circuit_edges: list[str]
    parallel: bool  # without it, the edges can't be numbered


class EdgeGraph(EdgeNumbering):
    level = EDGES
    noun = "edge"
    prunes = True
    patched_one_by_one = False

    @property
    def words(self) -> Words:
        return WORDS

    @cached_property
    def _end_names(self) -> tuple[list[str], list[str]]:
        return [str(source or INPUT) for source in self.sources], list(map(str, self.destinations))

    def _pairs(self, members: Iterable[int]) -> Iterator[tuple[int, int]]:
        source, destination = self.ends(np.fromiter(members, dtype=int))
        return zip(source.tolist(), destination.tolist(), strict=True)

    @cached_property
    def names(self) -> list[str]:
        return self.names_of(range(len(self)))

    def names_of(self, members: Iterable[int]) -> list[str]:
        sources, destinations = self._end_names
        return [f"{sources[source]}{ARROW}{destinations[destination]}" for source, destination in self._pairs(members)]

    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        ends = zip(self._end_names, self.ends(np.array(members, dtype=int)), strict=True)
        sources, destinations = (np.array(names, dtype=object)[index].tolist() for names, index in ends)
        return {"edge": self.names_of(members), "source": sources, "destination": destinations}

    def owners(self, members: Sequence[int]) -> list[str]:
        sources, _ = self._end_names
        return [sources[source] for source, _ in self._pairs(members)]

    def named(self, members: Mapping[str, Sequence[str]]) -> Selection:
        sources, destinations = ({name: i for i, name in enumerate(names)} for names in self._end_names)
        matrix = np.zeros_like(self.possible)
        for name in members:
            start, _, end = name.partition(ARROW)
            if start not in sources or end not in destinations or not self.possible[destinations[end], sources[start]]:
                raise ValueError(f"{name} isn't among {self}")
            matrix[destinations[end], sources[start]] = True
        return self.masked(matrix[self.possible])

    def draws_like(self, selection: Selection, seed: int, match: str, use: SetsFor) -> Iterator[Selection]:
        """Yield random paths with as many edges; with `match="layer"`, the same wiring between other heads."""
        rng = generator(seed, Stream.RANDOM_SETS, use)
        draw = random_edges.with_other_heads if match == "layer" else random_edges.joined_paths
        while True:
            yield self.masked(draw(self, selection.mask, rng))

    def inflated(self, selection: Selection, rng: np.random.Generator) -> Selection | None:
        """Add a path from the input to the logits, of which at least one edge is new."""
        mask = random_edges.with_another_path(self, selection.mask, rng)
        return None if mask is None else self.masked(mask)

    def pruned(self, selection: Selection) -> Selection:
        """Return the edges that lie on a path from the input to the logits.

        Dropping the nodes with no edge in or none out, until there are no more, leaves the same.
        """
        matrix = self.matrix(selection.mask)
        fed, read = np.zeros((2, len(self.sources) + 1), dtype=bool)
        fed[0] = True
        read[-1] = True
        used = np.flatnonzero(matrix.any(axis=1))
        for destination in used:
            fed[self.owner[destination]] |= (matrix[destination] & fed[:-1]).any()
        for destination in used[::-1]:
            read[:-1] |= matrix[destination] & read[self.owner[destination]]
        return self.masked((matrix & fed[:-1] & read[self.owner, None])[self.possible])

    def with_universe(self, universe: str) -> NodeGraph:
        return self.node_graph.with_universe(universe)

    def nodes_in(self, selection: Selection) -> Selection:
        """Return the heads and MLPs at either end of its edges."""
        source, destination = self.ends(np.flatnonzero(selection.mask))
        touched = np.zeros(len(self.sources) + 1, dtype=bool)
        touched[source] = True
        touched[self.owner[destination]] = True
        return self.node_graph.masked(touched[1:-1])

    def heads_in(self, selection: Selection) -> np.ndarray:
        return self.node_graph.heads_in(self.nodes_in(selection))

    def as_heads(self, selection: Selection) -> Selection:
        return self.with_universe("heads").masked(self.heads_in(selection))

    def drawing(self, selection: Selection) -> Drawing:
        pairs = self._pairs(selection.indices)
        links = [Link(self.sources[source], *self.destinations[destination]) for source, destination in pairs]
        return Drawing(self.node_graph.nodes_of(self.nodes_in(selection)), links)

    def restorable(self, selection: Selection) -> tuple[list[int], str]:
        members = [member for member in selection.indices if member >= self.first_edge[-1]]
        return members, (
            f"Restored edges carry the full run's outputs, so only the {counted(len(members), 'edge')} into the logits "
            f"can matter, of the circuit's {len(selection):,}."
        )

    def contents(self, selection: Selection) -> object:
        return [self.n_layers, self.n_heads, self.parallel, sha256(selection.bits).hexdigest()]

    def members_record(self, selection: Selection) -> dict[str, Any]:
        return self.node_graph.members_record(self.nodes_in(selection)) | {"circuit_edges": list(selection.members)}

    def read_members(self, record: Mapping[str, Any]) -> Selection:
        return self.named(dict.fromkeys(_StoredEdges.model_validate(record).circuit_edges, ()))

    def counted(self, selection: Selection) -> str:
        return counted(len(selection), self.noun)

    def extent(self, selection: Selection) -> str:
        nodes = self.nodes_in(selection)
        return selection.size + (f", through {self.node_graph.counted(nodes)}" if nodes else "")

    def describe(self, selection: Selection) -> str:
        if len(selection) > MOST_LISTED:
            return f"has {self.counted(selection)}, which are stored with the result"
        return f"has {self.counted(selection)}: {', '.join(selection.members)}"

    def published_name(self, task: str) -> str:
        return f"{task}_edges"
