"""A circuit is a selection from a graph of components. Protocols and views ask these two what it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from circuiteval.core import digest
from circuiteval.core.seeds import SetsFor

Positions = tuple[str, ...]  # names such as S2 or END; none means every position
FEWEST_RIVALS = 19  # with fewer, p can't reach 0.05
MOST_REPEATS = 200  # draws in a row that bring nothing new, after which there is taken to be no other set


@dataclass(frozen=True)
class Graph(ABC):
    """The universe: the components of a model that may be ablated, numbered from 0."""

    universe: str  # its name, as `circuit.universe` gives it
    n_layers: int
    n_heads: int

    level: ClassVar[str]  # what its components are: "nodes" or "edges"
    noun: ClassVar[str]  # one of them, and the column of `layout` that names it

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def never_ablated(self) -> str:
        """A clause such as `all MLPs still run`."""

    @abstractmethod
    def counted(self, selection: "Selection") -> str:
        """Such as `10 heads and 8 MLPs`."""

    @abstractmethod
    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        """The columns of a table with a row for each of these components."""

    @abstractmethod
    def heads_in(self, selection: "Selection") -> np.ndarray:
        """[layer, head]: which heads take part."""

    @abstractmethod
    def draws_like(self, selection: "Selection", seed: int, match: str, use: SetsFor) -> Iterator["Selection"]:
        """Endless independent draws of a selection of the same size."""

    @abstractmethod
    def inflated(self, selection: "Selection", rng: np.random.Generator) -> "Selection | None":
        """With the least that can be added to it, drawn at random. None if there is nothing to add."""

    @property
    def mlps(self) -> bool:
        """Whether what an MLP writes may be ablated."""
        return self.universe != "heads"

    def nodes_in(self, selection: "Selection") -> "Selection":
        """The heads and MLPs that take part."""
        return selection

    def pruned(self, selection: "Selection") -> "Selection":
        """Without the members that don't connect the input to the logits. A node always does."""
        return selection

    def contents(self, selection: "Selection") -> object:
        """What a selection's digest is made of."""
        return selection.members

    def names_of(self, members: Iterable[int]) -> list[str]:
        return [self.names[i] for i in members]

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return self.counted(self.masked(np.ones(len(self), dtype=bool)))

    def masked(self, mask: np.ndarray) -> "Selection":
        return Selection(self, mask.tobytes())

    def select(self, members: Iterable[int], at: Mapping[int, Positions] | None = None) -> "Selection":
        mask = np.zeros(len(self), dtype=bool)
        mask[np.fromiter(members, dtype=int)] = True
        placed = tuple(sorted((i, names) for i, names in (at or {}).items() if names and mask[i]))
        return Selection(self, mask.tobytes(), placed)

    def named(self, members: Mapping[str, Sequence[str]]) -> "Selection":
        """The inverse of `Selection.members`."""
        at = {i: tuple(members[name]) for i, name in enumerate(self.names) if name in members}
        if len(at) < len(members):
            raise ValueError(f"{min(members.keys() - set(self.names))} isn't among {self}")
        return self.select(at, at)


@dataclass(frozen=True)
class Selection:
    """Some of a graph's components. Equal selections are equal keys. Make one with `Graph.select`."""

    graph: Graph
    bits: bytes  # the mask, in a form that can't change
    at: tuple[tuple[int, Positions], ...] = ()  # the members that stand only at named positions

    @property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.bits, dtype=bool)

    @property
    def indices(self) -> list[int]:
        return np.flatnonzero(self.mask).tolist()

    @property
    def members(self) -> dict[str, Positions]:
        at, indices = dict(self.at), self.indices
        return {name: at.get(i, ()) for i, name in zip(indices, self.graph.names_of(indices), strict=True)}

    @property
    def position_names(self) -> Positions:
        return tuple(sorted({name for _, names in self.at for name in names}))

    @property
    def share(self) -> float:
        return len(self) / len(self.graph)

    @property
    def size(self) -> str:
        """In words, with its units."""
        own, every = self.graph.counted(self), str(self.graph)
        is_mixed = self.graph.level == "nodes" and self.graph.mlps
        return f"{own} out of {every}" if is_mixed else f"{len(self):,} of {every}"

    @property
    def digest(self) -> str:
        return digest([self.graph.universe, len(self.graph), self.graph.contents(self)])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def everywhere(self) -> "Selection":
        return replace(self, at=())

    def complement(self) -> "Selection":
        """The other components, at every position."""
        return self.graph.masked(~self.mask)

    def pruned(self) -> "Selection":
        return self.graph.pruned(self)

    def among(self, members: Iterable[int]) -> "Selection":
        """Some of its members, at their positions."""
        return self.graph.select(members, dict(self.at))

    def only(self, member: int) -> "Selection":
        return self.among([member])

    def without(self, member: int) -> "Selection":
        return self.among(set(self.indices) - {member})

    def random_like(self, count: int, seed: int, match: str, use: SetsFor = SetsFor.BASELINE) -> list["Selection"]:
        """Independent draws, which may repeat. A smaller count gives the first of the same ones."""
        return list(islice(self.graph.draws_like(self, seed, match, use), count))

    def rivals(self, count: int, seed: int, match: str) -> list["Selection"]:
        """Draws that differ from each other and from this selection. Fewer than `count` where there are no more."""
        seen, repeats = {self: None}, 0
        draws = self.graph.draws_like(self, seed, match, SetsFor.BASELINE)
        while len(seen) <= count and repeats < MOST_REPEATS:
            drawn = next(draws)
            repeats = repeats + 1 if drawn in seen else 0
            seen[drawn] = None
        return list(seen)[1:]

    def possible_match(self, seed: int, match: str) -> str:
        """`match`, or "uniform" where its layers hold too few other sets for any to be clearly the best."""
        too_few = match == "layer" and len(self.rivals(FEWEST_RIVALS, seed, match)) < FEWEST_RIVALS
        return "uniform" if too_few else match
