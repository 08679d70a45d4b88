"""A circuit as its author states it: nodes or edges, roles, perhaps scores, and the universe that they come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from circuiteval.circuits.edges import EdgeRanking, Wiring
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.graphs import graph_of
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Member, Node, universe_of
from circuiteval.circuits.sites import HEADS, MLPS, UNIVERSES, Shape
from circuiteval.core import InputError, digest


@dataclass(frozen=True)
class Ranking:
    """Scores of nodes. Where their sign is known, a node that helps the task scores positive."""

    scores: Mapping[Node, float]
    convention: str | None  # what the file's scores are, and whether their sign was turned; None where it isn't known

    def best_first(self, absolute: bool = False) -> list[Node]:
        return sorted(self.scores, key=lambda n: (-(abs(self.scores[n]) if absolute else self.scores[n]), n))

    def order_in(self, graph: NodeGraph, absolute: bool) -> list[int]:
        """All of the graph's components, best first. One with no score counts as 0."""
        index = {node: i for i, node in enumerate(graph.nodes)}
        return [index[n] for n in Ranking({n: self.scores.get(n, 0.0) for n in index}, "").best_first(absolute)]


@dataclass(frozen=True)
class Setup:
    """How a circuit was found, as far as its file says."""

    ablation: str | None = None
    counterfactual: str | None = None  # the name of the task's counterfactual
    bos: bool | None = None
    scoring: str | None = None  # one_token or first_difference
    seed: int | None = None  # where the ablation depends on it


@dataclass(frozen=True)
class Circuit:
    sites: tuple[Member, ...]
    name: str = "inline"
    roles: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    universe: str = "auto"  # auto is the smallest that holds all that it names
    model: str | None = None  # the model that it was found in; another is refused
    shape: tuple[int, int] | None = None  # (layers, heads) of that model, where the file says
    d_model: int | None = None  # likewise
    parallel: bool | None = None  # likewise: whether its layers' heads and MLPs read the same stream
    task: str | None = None
    source: str | None = None
    setup: Setup = Setup()
    from_other_tool: bool = False  # whether its file is another tool's graph, which names no counterfactual
    ranking: Ranking | None = None
    ranked_on: frozenset[str] = frozenset()  # `Prompt.fingerprint` of the prompts that it was found on
    caveats: tuple[str, ...] = ()  # about its file
    node_caveats: tuple[str, ...] = ()  # about the nodes that the file chooses, and so not about any others
    no_nodes: str | None = None  # why it can be judged as edges only
    only_ranks: bool = False  # whether its file scores nodes and chooses none
    from_table: bool = False
    top_k: int | None = None  # how many of its ranking were taken
    maybe_clipped: tuple[Node, ...] = ()  # written as a number such as 10.1, which may have been 10.10

    wiring: Wiring | None = None  # its edges, where it has some; `as_judged` drops them if nodes are judged
    of_nodes: bool = False  # whether its file chooses or ranks nodes, though it may list edges too
    # Once its edges have been placed in a model:
    unpruned: Selection | None = None
    edge_ranking: EdgeRanking | None = None

    @property
    def called(self) -> str:
        """How a message opens that is about it."""
        return "The circuit" if self.name == "inline" else f"Circuit {self.name!r}"

    @property
    def nodes(self) -> list[Node]:
        return [site.node for site in self.sites]

    @property
    def digest(self) -> str:
        scores = [(n.digest_key, s) for n, s in sorted(self.ranking.scores.items())] if self.ranking else None
        members = [(node.digest_key, at) for node, at in self.sites]
        if self.unpruned is not None:
            return digest([self.unpruned.digest, self.edge_ranking and self.edge_ranking.digest, scores])
        return digest([members, scores] if scores else members)

    @property
    def scoring(self) -> Ranking | EdgeRanking | None:
        """The scores of what is judged."""
        return self.edge_ranking or self.ranking

    @property
    def members_by_role(self) -> dict[str, list[str]]:
        return {role: [str(node) for node in nodes] for role, nodes in self.roles.items()}

    @property
    def stated_universe(self) -> str:
        if self.universe != "auto":
            return self.universe
        if self.wiring:  # edges are chosen from those of the MLPs too
            return "heads_and_mlps"
        return universe_of([*self.nodes, *(self.ranking.scores if self.ranking else ())])

    def check_shape(self, shape: Shape) -> None:
        n_layers, n_heads = shape.n_layers, shape.n_heads
        if self.shape and self.shape != (n_layers, n_heads):
            raise InputError(
                f"{self.called} is for a model with {self.shape[0]} layers of {self.shape[1]} heads, "
                f"but this one has {n_layers} of {n_heads}. Choose the model that it was found in."
            )
        ends = [*self.wiring.sources, *(node for node, _ in self.wiring.destinations)] if self.wiring else []
        for node in [*self.nodes, *(self.ranking.scores if self.ranking else ()), *filter(None, ends)]:
            kind = HEADS if node.kind == MLPS else node.kind
            units = kind.at(0, shape).units
            if node.layer >= n_layers or node.unit >= units:
                raise InputError(
                    f"{self.called} names {node}, but the model has layers 0 to {n_layers - 1} "
                    f"and {kind.noun}s 0 to {units - 1}. Both are counted from 0."
                )
        for node in self.maybe_clipped:
            if (meant := Node(node.layer, node.unit * 10)).unit < n_heads:
                raise InputError(
                    f"{self.called} has {node.layer}.{node.unit}, which may be {node} or {meant}: a spreadsheet or a "
                    f"script drops the last zero of {meant.layer}.{meant.unit}. Write heads like {node}."
                )

    def select(self, n_layers: int, n_heads: int) -> Selection:
        return self.select_in(NodeGraph("heads", n_layers, n_heads))

    def select_in(self, shape: Shape) -> Selection:
        self.check_shape(shape)
        universe = self.stated_universe
        if outside := [node for node in self.nodes if node.kind not in UNIVERSES[universe].kinds]:
            noun = outside[0].kind.noun
            raise InputError(
                f"{self.called} names {outside[0]}, but in the universe `{universe}` no {noun} is ever ablated. "
                f"Leave the {noun}s out, or set circuit.universe={universe_of(self.nodes)}."
            )
        return graph_of(universe, shape).named({str(node): at for node, at in self.sites})
