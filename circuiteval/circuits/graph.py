"""A circuit is a selection from a graph of components.

Code outside `circuits` and the engine never asks what kind a graph is. It calls the methods declared here.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from circuiteval.circuits.components import Edge, Node, Positions
from circuiteval.circuits.numbering import Nodes
from circuiteval.circuits.sites import HEADS, MLPS, NEURONS, UNIVERSES, Site, SiteKind
from circuiteval.core import counted, digest, listed
from circuiteval.core.seeds import SetsFor, Stream, generator

MOST_LISTED = 12  # edges or neurons that a sentence spells out
FEWEST_SETS = 19  # with fewer, p can't reach 0.05
MOST_REPEATS = 200  # after this many draws in a row that bring nothing new, no other set is taken to exist


# For each of a circuit's sets of positions: in which tenth of its layer each neuron is there, by activity, as [node].
Tenths = Mapping[Positions, np.ndarray]


class Words(NamedTuple):
    """How reports speak of a kind of graph."""

    circuit: str  # what one of its circuits is called
    definition: str  # sentences that define a component
    ablated: str  # the subject of "... was replaced by the mean"
    random_sets: Mapping[str, str]  # what a random set has, by `baseline.match`
    heads_read: str = ""  # a sentence for the methods of a protocol that reads `Graph.as_heads`


@dataclass(frozen=True)
class Graph(ABC):
    """The components of a model that may be ablated, numbered from 0. Make one with `graph_of`."""

    universe: str  # a key of `UNIVERSES`
    n_layers: int
    n_heads: int
    parallel: bool = False  # whether a layer's heads don't feed its MLP
    d_mlp: int | None = field(default=None, compare=False)

    level: ClassVar[str]  # what its components are called, as in `circuit.level`
    file_key: ClassVar[str]  # under which a circuit file lists them
    noun: ClassVar[str]  # one of them, and the column of `layout` that names it
    published_suffix: ClassVar[str] = ""  # what follows the task's name in that of its built-in circuit
    most_in_a_name: ClassVar[int] = 0  # a circuit with more members is called by its size
    prunes: ClassVar[bool] = False  # whether `pruned` may drop members
    patched_one_by_one: ClassVar[bool] = True  # whether there is time for a run with each component ablated
    most_restored_alone: ClassVar[int | None] = None  # of a circuit's members, each in a run of its own
    sized_by_weights: ClassVar[bool] = False  # whether its components differ too much in size to be counted alike

    # Its components

    @cached_property
    def kinds(self) -> tuple[SiteKind, ...]:
        """The kinds of site in each layer."""
        return UNIVERSES[self.universe].kinds

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """The places whose outputs may be ablated, in the order in which their units are numbered."""
        return tuple(kind.at(layer, self) for layer in range(self.n_layers) for kind in self.kinds)

    @cached_property
    def nodes(self) -> Nodes:
        """The units of the layers' sites."""
        return Nodes({kind: kind.at(0, self).units for kind in self.kinds}, self.n_layers)

    @property
    def mlps(self) -> bool:
        """Whether what an MLP writes may be ablated, whole or neuron by neuron."""
        return MLPS in self.kinds or NEURONS in self.kinds

    @cached_property
    def names(self) -> list[str]:
        """The names of all its components. There may be millions, so prefer `names_of`."""
        return self.names_of(range(len(self)))

    @abstractmethod
    def names_of(self, members: Iterable[int]) -> list[str]: ...

    @abstractmethod
    def number_of(self, name: str) -> int | None:
        """Return the number of the component with this name, or None if there is none."""

    @abstractmethod
    def layout(self, members: Sequence[int]) -> dict[str, list[Any]]:
        """Return the columns of a table with a row for each of these components."""

    def owners(self, members: Sequence[int]) -> list[str]:
        """Return, for each of these components, the name of the node whose output it carries."""
        return self.names_of(members)

    def covered_by(self, names: Iterable[str]) -> np.ndarray:
        """Mark the components that a role with these names covers. A name that it lacks covers none."""
        mask = np.zeros(len(self), dtype=bool)
        mask[[number for number in map(self.number_of, names) if number is not None]] = True
        return mask

    @abstractmethod
    def __len__(self) -> int: ...

    # Making selections

    def masked(self, mask: np.ndarray) -> "Selection":
        return Selection(self, mask.tobytes())

    def select(self, members: Iterable[int], at: Mapping[int, Positions] | None = None) -> "Selection":
        mask = np.zeros(len(self), dtype=bool)
        mask[members.astype(int) if isinstance(members, np.ndarray) else np.fromiter(members, dtype=int)] = True
        placed = tuple(sorted((i, names) for i, names in (at or {}).items() if names and mask[i]))
        return Selection(self, mask.tobytes(), placed)

    def named(self, members: Mapping[str, Sequence[str]]) -> "Selection":
        """Return the selection with these names at these positions. It is the inverse of `Selection.members`."""
        at = {}
        for name, positions in members.items():
            if (number := self.number_of(name)) is None:
                raise ValueError(f"{name} isn't among {self}")
            at[number] = tuple(positions)
        return self.select(at, at)

    @abstractmethod
    def draws_like(
        self, selection: "Selection", match: str, rng: np.random.Generator, tenths: Tenths | None = None
    ) -> Iterator["Selection"]:
        """Yield independent random selections of the same size and with its positions, without end."""

    def activity_places(self, selection: "Selection") -> list[Positions]:
        """Return the sets of positions for which its random sets need `Tenths`."""
        return []

    @abstractmethod
    def inflated(
        self, selection: "Selection", rng: np.random.Generator, tenths: Tenths | None = None
    ) -> "Selection | None":
        """Return the selection with the smallest possible addition, drawn at random. None if nothing can be added."""

    def pruned(self, selection: "Selection") -> "Selection":
        """Return the members that connect the input to the logits. A node always does."""
        return selection

    # Other views of a selection

    def nodes_in(self, selection: "Selection") -> "Selection":
        """Return the nodes that take part, as a selection from a graph of nodes."""
        return selection

    def whole_nodes_in(self, selection: "Selection") -> "Selection":
        """Return the heads and the whole MLPs that take part, by which circuits of two levels are compared."""
        return self.nodes_in(selection)

    def meets(self, other: "Graph") -> bool:
        """Tell whether circuits of the two graphs can have anything in common."""
        return bool({*self.kinds} & {*other.kinds}) or (self.mlps and other.mlps)

    def listing(self, selection: "Selection") -> dict[str, Positions]:
        """Return the fewest names from which `named` makes the selection, with their positions."""
        return selection.members

    def nodes_of(self, selection: "Selection") -> list[Node]:
        return [self.nodes[i] for i in self.nodes_in(selection).indices]

    def heads_in(self, selection: "Selection") -> np.ndarray:
        """Return which heads take part, as [layer, head]."""
        if HEADS not in self.kinds:
            return np.zeros((self.n_layers, self.n_heads), dtype=bool)
        return self.nodes.by_layer(self.nodes_in(selection).mask, HEADS)

    def as_heads(self, selection: "Selection") -> "Selection":
        """Return what a protocol that reads heads is to judge, and to draw its random sets like."""
        return selection

    def links(self, selection: "Selection") -> list[Edge] | None:
        """Return the line that each member is in a diagram, or None if the members are the nodes themselves."""
        return None

    def restorable(self, selection: "Selection") -> tuple[list[int], str | None]:
        """Return the members that can matter in a restored run, and a note if that may not be all of them."""
        return selection.indices, None

    def position_columns(self, selection: "Selection", members: Sequence[int]) -> dict[str, list[str]]:
        """Return the column of a table that gives these members' positions."""
        at = dict(selection.at)
        return {"at": [" ".join(at.get(i, ())) for i in members]}

    def weight_share(self, selection: "Selection", weights: Mapping[SiteKind, float]) -> float | None:
        """Return its share of the graph's weights, given those of one unit. None if all components count alike."""
        return None

    def contents(self, selection: "Selection") -> object:
        """Return what a selection's digest is made of."""
        return selection.members

    # In a stored result

    def members_record(self, selection: "Selection") -> dict[str, Any]:
        """Return the keys of a stored result that name its members, and the nodes that take part."""
        nodes = self.nodes_in(selection)
        return {"circuit_nodes": {name: list(at) for name, at in nodes.graph.listing(nodes).items()}}

    @abstractmethod
    def read_members(self, record: Mapping[str, Any]) -> "Selection":
        """Return the selection that `members_record` stored."""

    # In words

    @property
    @abstractmethod
    def words(self) -> Words: ...

    @property
    def pair_noun(self) -> str:
        """What a sentence calls one component at one position."""
        return f"({self.noun}, position) pair"

    @property
    def plural(self) -> str:
        """What a sentence calls its components."""
        return self.level

    @property
    def never_ablated(self) -> str:
        """A clause such as `all MLPs still run`."""
        return UNIVERSES[self.universe].never_ablated

    def counted(self, selection: "Selection") -> str:
        """Count its members, such as `10 heads and 8 MLPs`."""
        return counted(len(selection), self.noun)

    def size_of(self, selection: "Selection") -> str:
        """Count its members beside the graph's, such as `26 of 144 heads`."""
        return f"{len(selection):,} of {self}"

    def extent(self, selection: "Selection") -> str:
        """Say how much of the model it covers: its size, and any nodes that it passes through."""
        nodes = self.nodes_in(selection)
        return selection.size + (f", through {nodes.graph.counted(nodes)}" if nodes and nodes.graph != self else "")

    def short_name(self, selection: "Selection") -> str:
        """Return what to call a circuit that has no name."""
        return listed(list(selection.members)) if 0 < len(selection) <= self.most_in_a_name else self.counted(selection)

    @abstractmethod
    def describe(self, selection: "Selection") -> str:
        """Name its members, as the rest of a sentence that begins `The circuit`. Empty if there is nothing to say."""

    def describe_many(self, selection: "Selection") -> str:
        """Do as `describe` does, for members that are too many to name."""
        stored = f"has {self.counted(selection)}, which are stored with the result"
        if not selection.at:
            return stored
        counts = [f"{count:,} at {name}" for name, count in selection.position_counts.items()]
        if everywhere := len(selection) - len(selection.at):
            counts.append(f"{everywhere:,} at every position")
        return f"{stored}: {listed(counts)}"

    def __str__(self) -> str:
        return self.counted(self.masked(np.ones(len(self), dtype=bool)))


@dataclass(frozen=True)
class Selection:
    """Some of a graph's components. Equal selections are equal keys. Make one with `Graph.select`."""

    graph: Graph
    bits: bytes  # the mask, in a form that can't change
    at: tuple[tuple[int, Positions], ...] = ()  # the members that belong to it only at named positions

    @property
    def mask(self) -> np.ndarray:
        return np.frombuffer(self.bits, dtype=bool)

    @property
    def indices(self) -> list[int]:
        return np.flatnonzero(self.mask).tolist()

    @property
    def members(self) -> dict[str, Positions]:
        """Each member's name, with its positions."""
        at = dict(self.at)
        indices = self.indices
        return {name: at.get(i, ()) for i, name in zip(indices, self.graph.names_of(indices), strict=True)}

    @property
    def position_names(self) -> Positions:
        return tuple(sorted({name for _, names in self.at for name in names}))

    @property
    def share(self) -> float:
        return len(self) / len(self.graph)

    @property
    def size(self) -> str:
        """Its size in words, beside that of its graph. It is also given in pairs where that differs."""
        size = self.graph.size_of(self)
        if len(self.at) == len(self) < self.pairs:
            size += f", as {self.pairs:,} {self.graph.pair_noun}s"
        return size

    @property
    def pairs(self) -> int:
        """The number of its (component, position) pairs. A member that stands at every position counts once."""
        return len(self) + sum(len(names) - 1 for _, names in self.at)

    @property
    def position_counts(self) -> dict[str, int]:
        """How many members count at each named position, the commonest first."""
        return dict(Counter(name for _, names in self.at for name in names).most_common())

    @property
    def digest(self) -> str:
        return digest([self.graph.universe, len(self.graph), self.graph.contents(self)])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def to_record(self) -> dict[str, Any]:
        """Return the keys under which a result stores it. `selection_from_record` reads them back."""
        about = {"selection_hash": self.digest, "level": self.graph.level, "universe": len(self.graph)}
        return about | self.graph.members_record(self)

    def everywhere(self) -> "Selection":
        """Return the same members at every position."""
        return replace(self, at=())

    def everywhere_for(self, positions: set[str]) -> "Selection":
        """Return the same members. Those with any of these positions count at every position."""
        return replace(self, at=tuple((i, names) for i, names in self.at if positions.isdisjoint(names)))

    def lacked_by(self, other: "Selection") -> "Selection":
        """Return the members that another circuit ablates at every position, unpruned and at their own positions.

        What lies outside that circuit's universe always runs in it, as MLPs do in a circuit of heads.
        """
        if self.graph == other.graph:
            return self.among(np.flatnonzero(self.mask & ~other.mask))
        theirs = zip(self.indices, map(other.graph.number_of, self.members), strict=True)
        return self.among(own for own, number in theirs if number is not None and not other.mask[number])

    def complement(self) -> "Selection":
        """Return the other components, at every position."""
        return self.graph.masked(~self.mask)

    def pruned(self) -> "Selection":
        return self.graph.pruned(self)

    def among(self, members: Iterable[int]) -> "Selection":
        """Return some of its members, at their positions."""
        return self.graph.select(members, dict(self.at))

    def without(self, member: int) -> "Selection":
        return self.among(set(self.indices) - {member})

    def comparable_with(self, other: "Selection") -> "Selection":
        """Return it in a form whose members can be compared with the other's: as it is, or else as whole nodes."""
        return self if self.graph.level == other.graph.level else self.graph.whole_nodes_in(self)

    def random_like(
        self, count: int, seed: int, match: str, use: SetsFor = SetsFor.BASELINE, tenths: Tenths | None = None
    ) -> list["Selection"]:
        """Draw independent random sets, which may repeat. A smaller count gives the first of the same ones."""
        return list(islice(self.graph.draws_like(self, match, generator(seed, Stream.RANDOM_SETS, use), tenths), count))

    def others_like(self, count: int, seed: int, match: str, tenths: Tenths | None = None) -> list["Selection"]:
        """Draw random sets that differ from each other and from this one; fewer than `count` if there are no more."""
        seen = {self: None}
        repeats = 0
        draws = self.graph.draws_like(self, match, generator(seed, Stream.RANDOM_SETS, SetsFor.BASELINE), tenths)
        while len(seen) <= count and repeats < MOST_REPEATS:
            drawn = next(draws)
            repeats = repeats + 1 if drawn in seen else 0
            seen[drawn] = None
        return list(seen)[1:]

    def possible_match(self, seed: int, match: str) -> str:
        """Return `match`, or "uniform" where its layers hold too few other sets for any to be clearly the best."""
        too_few = match == "layer" and len(self.others_like(FEWEST_SETS, seed, match)) < FEWEST_SETS
        return "uniform" if too_few else match
