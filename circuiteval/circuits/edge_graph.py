"""The graph whose components are edges: how its circuits are pruned, drawn at random, stored and described."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
from pydantic import BaseModel

from circuiteval.circuits.components import PORTS, Edge, Node
from circuiteval.circuits.edge_numbering import EdgeNumbering
from circuiteval.circuits.graph import MOST_LISTED, Selection, Tenths, Words
from circuiteval.circuits.random_edges import joined_paths, random_paths, with_other_heads
from circuiteval.circuits.sites import EDGES
from circuiteval.core import counted, listed


class _StoredEdges(BaseModel, strict=True):
    circuit_edges: list[str]
    circuit_edges_at: dict[str, list[str]] = {}  # of the edges that have positions
    parallel: bool  # without it, the edges can't be numbered


class EdgeGraph(EdgeNumbering):
    level = EDGES
    file_key = EDGES
    noun = "edge"
    published_suffix = "_edges"
    prunes = True
    patched_one_by_one = False
    words = Words(
        circuit="edge circuit",
        definition="An edge leads from the token embedding, a head or an MLP to a later head's query, key or value "
        "input, a later MLP or the logits, before their norms; each query head has its own key and value inputs. "
        "A kept edge carries its source's output in the same ablated run, at every position unless it names some. "
        "Nodes with no edge in or none out were pruned.",
        ablated="Along an ablated edge, the source's output",
        random_sets={
            "uniform": "as many edges as the circuit, made by joining random paths from the input to the logits and "
            "given any positions of its edges in order of depth",
            "layer": "the circuit's wiring and positions, and each layer's heads permuted at random",
        },
        heads_read="It read the heads on the circuit's edges, beside random sets of heads.",
    )

    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        ends = zip(self._end_names, self.ends(np.array(members, dtype=int)), strict=True)
        sources, destinations = (np.array(names, dtype=object)[index].tolist() for names, index in ends)
        return {"edge": self.names_of(members), "source": sources, "destination": destinations}

    def owners(self, members: Sequence[int]) -> list[str]:
        sources, _ = self._end_names
        return [sources[source] for source, _ in self._pairs(members)]

    def covered_by(self, names: Iterable[str]) -> np.ndarray:
        """Mark the edges that are named, with or without their port, and those that leave a node that is."""
        names = set(names)
        leaving = self.possible & np.array([source in names for source in self._end_names[0]])
        ported = (f"{name}.{port}" for name in names for port in PORTS)
        return leaving[self.possible] | super().covered_by([*names, *ported])

    def draws_like(
        self, selection: Selection, match: str, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Iterator[Selection]:
        """Yield random paths with as many edges; with `match="layer"`, the same wiring between other heads.

        In the same wiring each edge keeps its positions. Random paths take them over in order of depth.
        """
        members = np.flatnonzero(selection.mask)
        at = dict(selection.at)
        own_number = np.where(selection.mask, np.arange(len(self), dtype=np.int32), -1)
        while True:
            if match == "layer":
                moved = with_other_heads(self, own_number, rng)
                edges = np.flatnonzero(moved >= 0)
                stand_for = moved[edges]
            else:
                edges = np.flatnonzero(joined_paths(self, selection.mask, rng))
                stand_for = members
            pairs = zip(edges.tolist(), stand_for.tolist(), strict=True) if at else ()
            yield self.select(edges, {edge: at.get(own, ()) for edge, own in pairs})

    def inflated(
        self, selection: Selection, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Selection | None:
        """Add a path from the input to the logits with at least one new edge, if a thousand draws find one.

        A new edge gets the positions of the member that is nearest in depth.
        """
        members = np.flatnonzero(selection.mask)
        at = dict(selection.at)
        for path in random_paths(self, 1000, rng):
            if added := [edge for edge in path[path >= 0].tolist() if not selection.mask[edge]]:
                nearest = {edge: at.get(members[np.abs(members - edge).argmin()], ()) for edge in added} if at else {}
                return self.select(np.append(members, added), at | nearest)
        return None

    def pruned(self, selection: Selection) -> Selection:
        """Return the edges that lie on a path from the input to the logits.

        Dropping the nodes with no edge in or none out, until there are no more, leaves the same. Positions play no
        part, and the edges that are left keep theirs.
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
        return selection.among(np.flatnonzero((matrix & fed[:-1] & read[self.owner, None])[self.possible]))

    def nodes_in(self, selection: Selection) -> Selection:
        """Return the heads and MLPs at either end of its edges."""
        source, destination = self.ends(np.flatnonzero(selection.mask))
        touched = np.zeros(len(self.sources) + 1, dtype=bool)
        touched[source] = True
        touched[self.owner[destination]] = True
        return self.node_graph.masked(touched[1:-1])

    def between(self, nodes: Iterable[Node]) -> Selection:
        """Return all the edges that lead from one of these nodes to another."""
        chosen = set(nodes)
        is_chosen = np.array([*(source in chosen for source in self.sources), False])
        return self.masked((is_chosen[:-1] & is_chosen[self.owner, None])[self.possible])

    def as_heads(self, selection: Selection) -> Selection:
        return replace(self.node_graph, universe="heads").masked(self.heads_in(selection))

    def links(self, selection: Selection) -> list[Edge]:
        pairs = self._pairs(selection.indices)
        return [Edge(self.sources[source], self.destinations[destination]) for source, destination in pairs]

    def restorable(self, selection: Selection) -> tuple[list[int], str]:
        members = [member for member in selection.indices if member >= self.first_edge[-1]]
        return members, (
            f"Restored edges carry the full run's outputs, so only the {counted(len(members), 'edge')} into the logits "
            f"can matter, of the circuit's {len(selection):,}."
        )

    def contents(self, selection: Selection) -> object:
        edges = [self.n_layers, self.n_heads, self.parallel, sha256(selection.bits).hexdigest()]
        return [*edges, selection.at] if selection.at else edges

    def members_record(self, selection: Selection) -> dict[str, Any]:
        members = selection.members
        record = super().members_record(selection) | {"circuit_edges": list(members)}
        if selection.at:
            record["circuit_edges_at"] = {name: list(at) for name, at in members.items() if at}
        return record

    def position_columns(self, selection: Selection, members: Sequence[int]) -> dict[str, list[str]]:
        return super().position_columns(selection, members) if selection.at else {}

    def read_members(self, record: Mapping[str, Any]) -> Selection:
        stored = _StoredEdges.model_validate(record)
        return self.named({name: stored.circuit_edges_at.get(name, ()) for name in stored.circuit_edges})

    def describe(self, selection: Selection) -> str:
        if len(selection) > MOST_LISTED:
            return self.describe_many(selection)
        members = (f"{name} at {listed(at)}" if at else name for name, at in selection.members.items())
        return f"has {self.counted(selection)}: {('; ' if selection.at else ', ').join(members)}"
