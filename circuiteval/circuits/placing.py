"""A model's graphs, and a chosen circuit as a selection from one: checked, numbered and, for edges, pruned."""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from hashlib import sha256
from types import SimpleNamespace
from typing import Any

import numpy as np

from circuiteval.circuits.circuit import ChosenCircuit, Circuit, NodeRanking, PlacedCircuit, Ranking
from circuiteval.circuits.components import (
    PORTS,
    Destination,
    Member,
    Node,
    Positions,
    Wiring,
    merged_positions,
    node_set,
    universe_of,
)
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.fit import check_fit
from circuiteval.circuits.graph import Graph, Selection
from circuiteval.circuits.neuron_graph import NeuronGraph
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import EDGES, HEADS, MLPS, NEURON_LEVEL, NEURONS, NODES, UNIVERSES, Shape, one_of
from circuiteval.core import InputError, Note, counted, digest, listed, located
from circuiteval.models import ModelInfo
from circuiteval.models.families import JUDGE_NODES, no_edges

GRAPHS: dict[str, type[Graph]] = {kind.level: kind for kind in (NodeGraph, NeuronGraph, EdgeGraph)}
USUAL_UNIVERSE = {NODES: "heads", NEURON_LEVEL: "neurons"}
NAMED_NODES = 12  # in one message
ONLY_NODES_SCORED = "The file scores its nodes, and not its edges. Add circuit.level=nodes."


def graph_of(universe: str, shape: Shape) -> Graph:
    """Return a universe's graph in a model of this shape."""
    kind = GRAPHS[UNIVERSES[one_of("universe", universe, UNIVERSES)].level]
    parallel = bool(shape.parallel) and kind is EdgeGraph  # a graph of nodes is the same either way
    return kind(universe, shape.n_layers, shape.n_heads, parallel, shape.d_mlp)


def node_graph_of(universe: str, info: ModelInfo) -> Graph:
    """Return a model's graph of nodes, or refuse a model that lacks the universe's neurons."""
    if NEURONS in UNIVERSES[universe].kinds:
        info.require_neurons()
    return graph_of(universe, info)


def edge_graph_of(info: ModelInfo, remedy: str = JUDGE_NODES) -> EdgeGraph:
    """Return a model's graph of edges, or refuse a model whose blocks the engine can't take apart."""
    if info.unknown_part:
        raise no_edges(info.name, f"The engine doesn't know {info.unknown_part}", remedy)
    return EdgeGraph(EDGES, info.n_layers, info.n_heads, bool(info.parallel), info.d_mlp)


def searched_graph(info: ModelInfo, level: str, universe: str) -> Graph:
    """Return the graph in which a circuit is to be found, for `protocol.level` and `circuit.universe`."""
    if universe != "auto" and (its_level := UNIVERSES[universe].level) != level:
        raise InputError(f"circuit.universe is for {its_level}. Add protocol.level={its_level}, or leave it out.")
    if level == EDGES:
        return edge_graph_of(info, "Set protocol.level=nodes to find heads and MLPs.")
    return node_graph_of(USUAL_UNIVERSE[level] if universe == "auto" else universe, info)


def selection_from_record(universe: str, record: Mapping[str, Any]) -> Selection:
    """Return the selection that a result stored, from the keys of `Selection.to_record` and the model's shape.

    It raises `ValueError` if the universe is unknown, or the members aren't those of its graph.
    """
    shape = SimpleNamespace(**{key: record.get(key) for key in ("n_layers", "n_heads", "parallel", "d_mlp")})
    return graph_of(universe, shape).read_members(record)


def place(circuit: ChosenCircuit, info: ModelInfo) -> PlacedCircuit:
    """Return the circuit in this model, or refuse one that doesn't fit it."""
    if circuit.wiring is None:
        return _place_nodes(circuit, info)
    check_fit(circuit, info)
    with located(circuit.called):
        return _place_edges(circuit, circuit.wiring, info)


def circuit_of(selection: Selection, name: str = "inline") -> PlacedCircuit:
    """Return what `place` gives for a file that lists just these members."""
    if selection.graph.level != EDGES:
        listing = selection.graph.listing(selection).items()
        members = node_set(Member(node, at) for name, at in listing if (node := Node.named(name)))
        return PlacedCircuit(name=name, selection=selection, digest=_node_digest(members, None))
    hashed = _edge_digest(selection, None, None)
    return PlacedCircuit(name=name, selection=selection, digest=hashed, size_before_pruning=len(selection))


def _place_nodes(circuit: ChosenCircuit, info: ModelInfo) -> PlacedCircuit:
    graph = node_graph_of(circuit.universe, info)
    check_fit(circuit, info)
    if outside := [node for node in circuit.nodes if not UNIVERSES[graph.universe].holds(node.kind)]:
        noun = outside[0].kind.noun
        raise InputError(
            f"{circuit.called} names {outside[0]}, but in the universe `{circuit.universe}` no {noun} is ever ablated. "
            f"Leave the {noun}s out, or set circuit.universe={universe_of(circuit.nodes)}."
        )
    selection = graph.named({str(node): at for node, at in circuit.members})
    stated = circuit.ranking
    ranking = None
    if stated:
        scores = np.full(len(graph), np.nan)
        scores[np.fromiter(map(graph.nodes.number_of, stated.scores), dtype=int)] = list(stated.scores.values())
        # Ties go in the order of nodes, as they do for `circuit.top_k`.
        ranking = Ranking(scores, np.argsort(graph.nodes.in_order(np.arange(len(graph)))))
    finest = graph.nodes.by_layer(selection.mask, NEURONS) if NEURONS in graph.kinds else graph.heads_in(selection)
    ranks_all = stated and finest.all() and set(circuit.nodes) == set(stated.scores)
    only_ranks = circuit.top is None and (circuit.only_ranks or ranks_all)
    return PlacedCircuit(
        **_carried_over(circuit),
        selection=selection,
        digest=_node_digest(circuit.members, stated),
        ranking=ranking,
        score_convention=stated.convention if stated else None,
        member_scores=_member_scores(selection, ranking) if graph.level == NEURON_LEVEL else None,
        why_no_members=_only_ranks(circuit, graph.plural, "top_k") if only_ranks else None,
    )


def _place_edges(circuit: ChosenCircuit, wiring: Wiring, info: ModelInfo) -> PlacedCircuit:
    graph = edge_graph_of(info)
    if wiring.shared_keys and info.n_kv_heads not in (None, info.n_heads):
        raise InputError(
            "Edge-Pruning numbers k and v by key-value head, and here each query head has its own. "
            "List them under `edges` for each query head, or set circuit.level=nodes."
        )
    marked, at, ranking = _number_in(graph, wiring)
    if circuit.top is not None:
        chosen = graph.select(best_edges(graph, ranking, circuit.top, circuit.choice), at)
    else:
        chosen = graph.select(np.flatnonzero(~np.isnan(ranking.scores) if ranking and not marked.any() else marked), at)
    selection, caveats = _pruned(chosen, circuit)
    if circuit.top is not None and (unscored := int((~wiring.scored).sum())):
        caveats.insert(0, f"circuit.top_edges passes over the {counted(unscored, 'edge')} that it lists with no score.")
    only_ranks = circuit.top is None and ((ranking and chosen.mask.all()) or not marked.any())
    scored = wiring if ranking else circuit.ranking
    return PlacedCircuit(
        **_carried_over(circuit, caveats),
        selection=selection,
        digest=_edge_digest(chosen, ranking, circuit.ranking),
        ranking=ranking,
        score_convention=scored.convention if scored else None,
        why_unranked=ONLY_NODES_SCORED if circuit.ranking and not ranking else None,
        why_no_members=_only_ranks(circuit, EDGES, "top_edges") if only_ranks else None,
        size_before_pruning=len(chosen),
        member_scores=_member_scores(selection, ranking),
    )


def _member_scores(selection: Selection, ranking: Ranking | None) -> list[float | None] | None:
    scores = ranking.scores[selection.mask].tolist() if ranking else None
    return scores and [None if math.isnan(score) else score for score in scores]


def _carried_over(circuit: ChosenCircuit, caveats: Iterable[str] = ()) -> dict[str, Any]:
    """Return the fields that every stage has, with these caveats added."""
    shared = {each.name: getattr(circuit, each.name) for each in fields(Circuit)}
    return shared | {"notes": (*circuit.notes, *map(Note, caveats))}


def _only_ranks(circuit: ChosenCircuit, components: str, key: str) -> str:
    return (
        f"{circuit.called} ranks {components} by score, and doesn't say which of them are the circuit. "
        f"Take the best N with circuit.{key}=N, or judge every size with +protocol=curve."
    )


# Stored results are matched by these two digests, so what goes into them is fixed.
def _node_digest(members: Iterable[Member], ranking: NodeRanking | None) -> str:
    keys = _keyed(members)
    return digest([keys, _keyed(sorted(ranking.scores.items()))] if ranking and ranking.scores else keys)


def _edge_digest(unpruned: Selection, ranking: Ranking | None, of_nodes: NodeRanking | None) -> str:
    scores = ranking and sha256(np.nan_to_num(ranking.scores, nan=np.inf).tobytes()).hexdigest()
    return digest([unpruned.digest, scores, of_nodes and _keyed(sorted(of_nodes.scores.items()))])


def _keyed(pairs: Iterable[tuple[Node, object]]) -> list[tuple[object, object]]:
    return [([node.layer, node.unit] if node.kind in (HEADS, MLPS) else str(node), value) for node, value in pairs]


def _pruned(chosen: Selection, circuit: ChosenCircuit) -> tuple[Selection, list[str]]:
    """Return the edges that pruning leaves, and caveats about what was lost. Refuse a circuit of which none is left."""
    if not chosen:
        raise InputError("It has no edge in. Add some, or set circuit.level=nodes.")
    selection = chosen.pruned()
    before, after = (chosen.graph.nodes_in(each).members for each in (chosen, selection))
    lost = _name_some([name for name in before if name not in after])
    dangled = f"These dangled, with no way in from the input or out to the logits: {lost}."
    if not selection:
        remedy = "Add edges that join them" if circuit.top is None else "Raise circuit.top_edges"
        raise InputError(
            f"Pruning leaves none of its {counted(len(chosen), 'edge')}. {dangled} "
            f"{remedy}, or set circuit.level=nodes."
        )
    caveats = []
    if len(selection) < len(chosen):
        caveats.append(f"Pruning left {len(selection):,} of its {len(chosen):,} edges. {dangled}")
    if circuit.top is None and (idle := [str(node) for node in circuit.nodes if str(node) not in before]):
        caveats.append(f"These nodes lie on none of its edges, so they aren't in the circuit: {_name_some(idle)}.")
    return selection, caveats


def best_edges(graph: EdgeGraph, ranking: Ranking | None, count: int, choice: str) -> np.ndarray:
    """Return the `count` edges with the largest absolute scores.

    `greedy` starts at the logits, and takes only edges into the nodes that it has reached.
    """
    if ranking is None:
        raise InputError("circuit.top_edges needs edge scores, and there are none. +protocol=discover writes some.")
    order = ranking.best_first(absolute=True)[: len(graph) - ranking.unscored]
    if not 1 <= count <= len(order):
        raise InputError(f"circuit.top_edges={count} must lie between 1 and {len(order)}: so many edges are scored.")
    if choice == "top":
        return order[:count]
    # From here on, an edge is known by its rank in `order`.
    source, destination = graph.ends(order)
    by_reader = np.argsort(graph.owner[destination], kind="stable")
    into = np.split(by_reader, np.searchsorted(graph.owner[destination[by_reader]], np.arange(len(graph.sources)) + 1))
    candidates = into[-1].tolist()
    reached = set()
    taken: list[int] = []
    while candidates and len(taken) < count:
        taken.append(heapq.heappop(candidates))
        if (node := source[taken[-1]]) not in reached:
            reached.add(node)
            for rank in into[node].tolist():
                heapq.heappush(candidates, rank)
    return order[taken]


def _number_in(graph: EdgeGraph, wiring: Wiring) -> tuple[np.ndarray, dict[int, Positions], Ranking | None]:
    """Return the mask of the marked edges, the positions and the scores. An edge with no port stands for all three."""
    source_at, destination_at = ({end: i for i, end in enumerate(ends)} for ends in (graph.sources, graph.destinations))
    first_ports = (each if each in destination_at else Destination(each.node, PORTS[0]) for each in wiring.destinations)
    source = np.array([source_at[each] for each in wiring.sources], dtype=int)[wiring.pairs[:, 0]]
    destination = np.array([destination_at[each] for each in first_ports], dtype=int)[wiring.pairs[:, 1]]
    if (backwards := source >= graph.reach[destination]).any():
        edge = wiring.edge(int(backwards.argmax()))
        reader = edge.destination.node
        why = "Write the source first, and a later node after it."
        if graph.parallel and edge.source and reader and edge.source.layer == reader.layer:
            why = "This model's blocks are parallel, so a layer's heads and MLP don't feed each other."
        raise InputError(f"{edge} is no edge. {why}")
    no_port = np.array([each not in destination_at for each in wiring.destinations], dtype=bool)[wiring.pairs[:, 1]]
    marked = np.zeros(len(graph), dtype=bool)
    placed: list[tuple[int, int]] = []  # an edge, and a row of the wiring that lists it
    for port in range(len(PORTS)):
        rows = np.flatnonzero(no_port | (port == 0))
        edges = graph.first_edge[destination[rows] + port * graph.n_heads] + source[rows]
        marked[edges[wiring.marked[rows]]] = True
        if wiring.at:
            placed += zip(edges.tolist(), rows.tolist(), strict=True)
    at = merged_positions((edge, wiring.at.get(row, ())) for edge, row in placed if wiring.marked[row] == marked[edge])
    if wiring.scores is None:
        return marked, at, None
    if (vague := no_port & wiring.scored).any():
        edge = wiring.edge(int(vague.argmax()))
        raise InputError(f"{edge} stands for three edges, and has one score. Score each, like {edge}.q.")
    scores = np.full(len(graph), np.nan)
    scores[(graph.first_edge[destination] + source)[wiring.scored]] = wiring.scores[wiring.scored]
    return marked, at, Ranking(scores)


def _name_some(names: list[str]) -> str:
    more = len(names) - NAMED_NODES
    return listed([*names[:NAMED_NODES], *([f"{more:,} more"] if more > 0 else [])])
