"""What `discover` ranks: a graph's components, or each of them at each of some positions.

A pair is scored at just the tokens at which a circuit with that pair keeps its component. Two positions may fall on one
token in some prompts, and then the weaker of a component's two pairs is scored on what it adds to the stronger.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from circuiteval.circuits import Graph, Selection
from circuiteval.circuits.components import Positions
from circuiteval.core import counted
from circuiteval.core.positions import names_in
from circuiteval.prompts import OTHER, PromptSet
from circuiteval.prompts.templates.task import Task
from circuiteval.protocols.framework.positions import ranked_positions, tokens_at

OVERLAP = 0.05  # two positions overlap if they share a token in this share of the prompts


@dataclass(frozen=True)
class Candidates:
    """They are numbered position by position, and within a position as in the graph."""

    graph: Graph
    positions: Positions = ()  # with none, a candidate is a component at every position
    overlaps: tuple[tuple[int, int], ...] = ()  # into `positions`

    def __len__(self) -> int:
        return len(self.graph) * max(1, len(self.positions))

    @property
    def plural(self) -> str:
        return f"{self.graph.pair_noun}s" if self.positions else self.graph.plural

    def __str__(self) -> str:
        return counted(len(self), self.graph.pair_noun) if self.positions else str(self.graph)

    @property
    def places(self) -> list[Positions]:
        """Where a method scores each component: at each position, and then at both of each two that overlap."""
        both = [(self.positions[one], self.positions[other]) for one, other in self.overlaps]
        return [*((name,) for name in self.positions), *both]

    def sums_from(self, at_places: np.ndarray) -> np.ndarray:
        """Return the candidates' scores by fold, from the components' at each of the `places`.

        A score only shrinks, so a pair is never taken before one whose tokens it leaves out.
        """
        if not self.overlaps:
            return at_places
        by_place = at_places.reshape(len(at_places), -1, len(self.graph))
        sums = by_place[:, : len(self.positions)].copy()
        waiting = np.ones(sums.shape[1:], dtype=bool)
        for _ in self.positions[1:]:
            strength = np.abs(sums.sum(axis=0))
            strongest = np.where(waiting, strength, -1).argmax(axis=0)
            waiting[strongest, np.arange(len(self.graph))] = False
            for both, overlap in enumerate(self.overlaps, len(self.positions)):
                for taken, other in (overlap, overlap[::-1]):
                    components = np.flatnonzero((strongest == taken) & waiting[other])
                    added = by_place[:, both, components] - by_place[:, taken, components]
                    shrinks = np.abs(added.sum(axis=0)) < strength[other, components]
                    sums[:, other, components[shrinks]] = added[:, shrinks]
        return sums.reshape(len(sums), -1)

    def select(self, chosen: np.ndarray) -> Selection:
        """Return the selection that some candidates make up."""
        if not self.positions:
            return self.graph.select(chosen)
        at = defaultdict(list)
        for number in chosen.tolist():
            position, component = divmod(number, len(self.graph))
            at[component].append(self.positions[position])
        return self.graph.select(at, {component: tuple(sorted(names)) for component, names in at.items()})

    def held_by(self, selection: Selection) -> np.ndarray:
        """Return the candidates that a selection holds. It is the inverse of `select`."""
        if not self.positions:
            return np.flatnonzero(selection.mask)
        first = {name: i * len(self.graph) for i, name in enumerate(self.positions)}
        return np.array([first[name] + component for component, names in selection.at for name in names], dtype=int)

    def table(self, chosen: np.ndarray) -> pd.DataFrame:
        """Return a row that names each of these candidates."""
        position, component = np.divmod(chosen, len(self.graph))
        table = pd.DataFrame(self.graph.layout(component.tolist()))
        if self.positions:
            table.insert(1, "position", np.array(self.labels, dtype=object)[position])
        return table

    @property
    def covers_all_tokens(self) -> bool:
        """Whether the last position stands for the tokens that the others leave out."""
        return bool(names_in(self.positions[-1]))

    @property
    def labels(self) -> Positions:
        """The positions as `protocol.positions` names them."""
        return (*self.positions[:-1], OTHER) if self.covers_all_tokens else self.positions


def candidates_of(graph: Graph, prompts: PromptSet, asked: bool | list[str], task: Task | None = None) -> Candidates:
    """Return what is ranked for a value of `protocol.positions`. `task` is what the prompts were drawn from."""
    positions = ranked_positions(prompts, asked, task)
    tokens = {i: np.array(tokens_at(prompts, name)) for i, name in enumerate(positions) if not names_in(name)}
    overlaps = tuple((i, j) for i, j in combinations(tokens, 2) if np.mean(tokens[i] == tokens[j]) >= OVERLAP)
    return Candidates(graph, positions, overlaps)
