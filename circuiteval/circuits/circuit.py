"""A circuit at each stage of its way into a run.

1. A reader gives a `StatedCircuit`: all that a file says, which may be nodes, edges and scores at once.
2. `choose` applies the `circuit` keys, and gives a `ChosenCircuit`: the nodes or the edges that are to be judged.
3. `place` checks those against a model, and gives a `PlacedCircuit`: a selection from the model's graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from circuiteval.circuits.components import Edge, EdgeChoice, Member, Node, Wiring
from circuiteval.circuits.graph import Selection
from circuiteval.core import Note


@dataclass(frozen=True)
class NodeRanking:
    """Scores of nodes. Where their sign is known, a node that helps the task scores positive."""

    scores: Mapping[Node, float]
    convention: str | None  # what the file's scores are, and whether their sign was turned; None if that isn't known

    def best_first(self, absolute: bool = False) -> list[Node]:
        return sorted(self.scores, key=lambda n: (-(abs(self.scores[n]) if absolute else self.scores[n]), n))


@dataclass(frozen=True, eq=False)
class Ranking:
    """A score for each component of one graph."""

    scores: np.ndarray  # NaN where a component has none
    tie_order: np.ndarray | None = None  # of two equal scores, the one with the lower value here comes first

    @property
    def unscored(self) -> int:
        return int(np.isnan(self.scores).sum())

    def best_first(self, absolute: bool) -> np.ndarray:
        """Return all components in order. One with no score counts as 0, and by default follows those that score 0."""
        scores = np.nan_to_num(self.scores)
        tie_order = np.isnan(self.scores) if self.tie_order is None else self.tie_order
        return np.lexsort((tie_order, -(np.abs(scores) if absolute else scores)))


@dataclass(frozen=True)
class StatedSetup:
    """How a circuit was found, as far as its file says."""

    ablation: str | None = None
    counterfactual: str | None = None  # the name of the task's counterfactual
    bos: bool | None = None
    scoring: str | None = None  # a value of `prompts.scoring`, or one_token where no answer had more
    seed: int | None = None  # where the ablation depends on it


class Architecture(NamedTuple):
    """The model that a graph file was made for. A value is None where the file doesn't say."""

    n_layers: int
    n_heads: int
    d_model: int | None
    parallel: bool | None


@dataclass(frozen=True, kw_only=True)
class Circuit:
    """What a circuit has at every stage: its name, its roles, and where it came from."""

    name: str = "inline"
    roles: Mapping[str, tuple[Node | Edge, ...]] = field(default_factory=dict)
    model: str | None = None  # the model that it was found in; another is refused
    task: str | None = None
    source: str | None = None
    setup: StatedSetup = StatedSetup()
    from_other_tool: bool = False  # whether its file is another tool's graph, which names no counterfactual
    ranked_on: frozenset[str] = frozenset()  # `Prompt.fingerprint` of the prompts that it was found on
    notes: tuple[Note, ...] = ()  # each stage keeps those that still apply, and adds its own

    @property
    def called(self) -> str:
        """The words with which a message about it begins."""
        return "The circuit" if self.name == "inline" else f"Circuit {self.name!r}"

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.notes)

    @property
    def members_by_role(self) -> dict[str, list[str]]:
        return {role: list(map(str, members)) for role, members in self.roles.items()}


@dataclass(frozen=True, kw_only=True)
class StatedCircuit(Circuit):
    """All that a file says. Its `notes` apply if it is judged as nodes; `wiring` has its own."""

    members: tuple[Member, ...] = ()  # with the nodes on its edges
    ranking: NodeRanking | None = None
    wiring: Wiring | None = None
    universe: str = "auto"  # auto is the smallest that holds all that it names
    architecture: Architecture | None = None
    from_table: bool = False
    only_ranks: bool = False  # whether it has scores, and chooses nothing
    prefers_nodes: bool = False  # whether it chooses or ranks nodes, though it lists edges too
    no_nodes: str | None = None  # why it can't be judged as nodes
    member_notes: tuple[Note, ...] = ()  # about the nodes that it chooses, so `circuit.top_k` drops them
    maybe_clipped: tuple[Node, ...] = ()  # heads written as a number such as 10.1, which may have been 10.10

    @property
    def nodes(self) -> list[Node]:
        return [member.node for member in self.members]

    @property
    def named_nodes(self) -> list[Node]:
        """Its nodes, and then those that it ranks."""
        return [*self.nodes, *(self.ranking.scores if self.ranking else ())]


@dataclass(frozen=True, kw_only=True)
class ChosenCircuit(StatedCircuit):
    """What is to be judged of a stated circuit: its edges if it has kept its `wiring`, and otherwise its `members`."""

    top: int | None  # how many are taken by score. Edges can't be taken until the model's graph is known
    choice: EdgeChoice


@dataclass(frozen=True, kw_only=True)
class PlacedCircuit(Circuit):
    """A circuit in one model's graph."""

    selection: Selection
    digest: str  # of its members and its scores
    ranking: Ranking | None = None
    score_convention: str | None = None  # what its file's scores are; None if it has none, or their sign isn't known
    why_unranked: str | None = None  # where its file has scores, but not for this graph's components
    why_no_members: str | None = None  # where its file only ranks, so that `selection` is no claim
    size_before_pruning: int | None = None  # of a circuit that was pruned
    member_scores: list[float | None] | None = None  # of edges and neurons, whose pictures show the strongest
