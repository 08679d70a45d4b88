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
from circuiteval.core import InputError, counted, listed, shown
from circuiteval.prompts import END, OTHER, PromptSet, other_than
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.tokenized import names_in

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
    tokens = {i: np.array(_tokens_at(prompts, name)) for i, name in enumerate(positions) if not names_in(name)}
    overlaps = tuple((i, j) for i, j in combinations(tokens, 2) if np.mean(tokens[i] == tokens[j]) >= OVERLAP)
    return Candidates(graph, positions, overlaps)


def ranked_positions(prompts: PromptSet, asked: bool | list[str], task: Task | None = None) -> Positions:
    """Return the positions that `protocol.positions` asks for, with any that stands for the other tokens last."""
    if isinstance(asked, bool):
        return _with_other(_usual_positions(prompts, task)) if asked else ()
    names = [name for name in dict.fromkeys(asked) if name != OTHER]
    if not names:
        raise InputError(f"protocol.positions names no position. Give some, like [{END},{OTHER}], or set it to true.")
    by_tokens: dict[tuple[int, ...], str] = {}
    for name in names:
        if (tokens := _tokens_at(prompts, name)) is None:
            raise InputError(
                f"protocol.positions has {shown(name)}, which not every prompt has. They all have "
                f"{listed(_usual_positions(prompts))}, and {OTHER} stands for the tokens that the list leaves out."
            )
        if (same := by_tokens.setdefault(tokens, name)) != name:
            raise InputError(f"In every prompt, {shown(same)} is {shown(name)}. Keep one in protocol.positions.")
    return _with_other(names) if OTHER in asked else tuple(names)


def _with_other(names: list[str]) -> Positions:
    if odd := [name for name in names if name == OTHER or names_in(other_than([name])) != [name]]:
        raise InputError(
            f"The position {shown(odd[0])} can't be told from the {OTHER} tokens. Rename it in the prompts."
        )
    return *names, other_than(names)


def _usual_positions(prompts: PromptSet, task: Task | None = None) -> list[str]:
    """Return END, the named positions and the token after each, in the order of the text.

    Only those that every prompt has are taken, and only the first of any that always fall on the same token. A task's
    other templates must have them too, since the protocols that judge the circuit draw on those.
    """
    named = sorted(prompts.items[0].positions)
    offered = [*named, *(f"{name}+1" for name in named)]
    if task is not None:
        offered = [name for name in offered if name in task.common_positions]
    by_tokens: dict[tuple[int, ...], str] = {}
    for name in [END, *offered]:
        if (tokens := _tokens_at(prompts, name)) is not None:
            by_tokens.setdefault(tokens, name)
    return [by_tokens[tokens] for tokens in sorted(by_tokens, key=sum)]


def _tokens_at(prompts: PromptSet, name: str) -> tuple[int, ...] | None:
    """Return a position's index in each prompt, or None if one of them lacks it."""
    if not all(item.has(name) for item in prompts.items):
        return None
    return tuple(item.index_of(name) for item in prompts.items)
