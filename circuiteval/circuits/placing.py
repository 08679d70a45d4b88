"""From a chosen circuit to a selection from one model's graph."""

import math
from collections.abc import Iterable

import numpy as np

from circuiteval.circuits.circuit import INLINE, ChosenCircuit, ChosenEdges, ChosenNodes, PlacedCircuit, StatedCircuit
from circuiteval.circuits.edge_placing import select_edges
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.graphs import graph_of
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Member, Node, node_set, universe_of
from circuiteval.circuits.rankings import NodeRanking, Ranking
from circuiteval.circuits.sites import EDGES, HEADS, NODES
from circuiteval.core import InputError, Note, digest, located
from circuiteval.models import ModelInfo


def place(circuit: ChosenCircuit, info: ModelInfo) -> PlacedCircuit:
    """Return the circuit in this model, or refuse one that doesn't fit it."""
    return _place_nodes(circuit, info) if isinstance(circuit, ChosenNodes) else _place_edges(circuit, info)


def circuit_of(selection: Selection, name: str = INLINE) -> PlacedCircuit:
    """Return what `place` gives for a file that lists just these members."""
    if isinstance(graph := selection.graph, NodeGraph):
        members = node_set(map(Member, graph.nodes_of(selection)))
        return PlacedCircuit(name=name, selection=selection, digest=_node_digest(members, None))
    hashed = _edge_digest(selection, None, None)
    return PlacedCircuit(name=name, selection=selection, digest=hashed, size_before_pruning=len(selection))


def _place_nodes(circuit: ChosenNodes, info: ModelInfo) -> PlacedCircuit:
    ranking = circuit.ranking
    _check_fit(circuit.stated, [*circuit.nodes, *(ranking.scores if ranking else ())], info)
    graph = graph_of(circuit.universe, info)
    assert isinstance(graph, NodeGraph)
    if outside := [node for node in circuit.nodes if node.kind not in graph.kinds]:
        noun = outside[0].kind.noun
        raise InputError(
            f"{circuit.called} names {outside[0]}, but in the universe `{circuit.universe}` no {noun} is ever ablated. "
            f"Leave the {noun}s out, or set circuit.universe={universe_of(circuit.nodes)}."
        )
    selection = graph.named({str(node): at for node, at in circuit.members})
    ranks_all_heads = ranking and set(circuit.nodes) == set(ranking.scores) and graph.heads_in(selection).all()
    only_ranks = not circuit.is_top and (circuit.stated.only_ranks or ranks_all_heads)
    return PlacedCircuit(
        **circuit.carried_over(*circuit.notes),
        selection=selection,
        digest=_node_digest(circuit.members, ranking),
        ranking=_ranking_in(graph, ranking) if ranking else None,
        score_convention=ranking.convention if ranking else None,
        why_no_members=_only_ranks(circuit, NODES, "top_k") if only_ranks else None,
    )


def _ranking_in(graph: NodeGraph, ranking: NodeRanking) -> Ranking:
    """Return the scores over a graph. Ties go in the order of nodes, as they do for `circuit.top_k`."""
    scores = np.array([ranking.scores.get(node, np.nan) for node in graph.nodes], dtype=float)
    return Ranking(scores, np.argsort(sorted(range(len(graph)), key=graph.nodes.__getitem__)))


def _place_edges(circuit: ChosenEdges, info: ModelInfo) -> PlacedCircuit:
    wiring = circuit.wiring
    of_nodes = circuit.stated.ranking
    ends = filter(None, [*wiring.sources, *(node for node, _ in wiring.destinations)])
    _check_fit(circuit.stated, [*circuit.stated.nodes, *(of_nodes.scores if of_nodes else ()), *ends], info)
    with located(circuit.called):
        unpruned, selection, ranking, caveats = select_edges(circuit, info)
    ranks_all_edges = ranking and unpruned.mask.all()
    only_ranks = circuit.top is None and (ranks_all_edges or not wiring.marked.any())
    scores = ranking.scores[selection.mask].tolist() if ranking else None
    scored = wiring if ranking else of_nodes
    return PlacedCircuit(
        **circuit.carried_over(*circuit.notes, *map(Note, caveats)),
        selection=selection,
        digest=_edge_digest(unpruned, ranking, of_nodes),
        ranking=ranking,
        score_convention=scored.convention if scored else None,
        why_unranked="The file scores its nodes, and not its edges. Add circuit.level=nodes."
        if of_nodes and not ranking
        else None,
        why_no_members=_only_ranks(circuit, EDGES, "top_edges") if only_ranks else None,
        size_before_pruning=len(unpruned),
        member_scores=scores and [None if math.isnan(score) else score for score in scores],
    )


def _only_ranks(circuit: ChosenCircuit, components: str, key: str) -> str:
    return (
        f"{circuit.called} ranks {components} by score, and doesn't say which of them are the circuit. "
        f"Take the best N with circuit.{key}=N, or judge every size with +protocol=curve."
    )


# Stored results are matched by these two digests, so what goes into them is fixed.


def _node_digest(members: Iterable[Member], ranking: NodeRanking | None) -> str:
    keys = [(node.digest_key, at) for node, at in members]
    return digest([keys, ranking.digest_key] if ranking and ranking.scores else keys)


def _edge_digest(unpruned: Selection, ranking: Ranking | None, of_nodes: NodeRanking | None) -> str:
    return digest([unpruned.digest, ranking and ranking.digest, of_nodes and of_nodes.digest_key])


def _check_fit(circuit: StatedCircuit, nodes: Iterable[Node], info: ModelInfo) -> None:
    """Refuse a circuit that was made for another architecture, or that names a node which the model lacks."""
    _check_architecture(circuit, info)
    for node in nodes:
        kind = node.kind if node.kind.count_units else HEADS
        units = kind.at(node.layer, info).units
        if node.layer >= info.n_layers or node.unit >= units:
            raise InputError(
                f"{circuit.called} names {node}, but the model has layers 0 to {info.n_layers - 1} "
                f"and {kind.noun}s 0 to {units - 1}. Both are counted from 0."
            )
    for node in circuit.maybe_clipped:
        if (meant := Node(node.layer, node.unit * 10)).unit < info.n_heads:
            raise InputError(
                f"{circuit.called} has {node.layer}.{node.unit}, which may be {node} or {meant}: a spreadsheet or a "
                f"script drops the last zero of {meant.layer}.{meant.unit}. Write heads like {node}."
            )


def _check_architecture(circuit: StatedCircuit, info: ModelInfo) -> None:
    if (stated := circuit.architecture) is None:
        return
    if (stated.n_layers, stated.n_heads) != (info.n_layers, info.n_heads):
        raise InputError(
            f"{circuit.called} is for a model with {stated.n_layers} layers of {stated.n_heads} heads, "
            f"but this one has {info.n_layers} of {info.n_heads}. Choose the model that it was found in."
        )
    for key, theirs, ours in (
        ("d_model", stated.d_model, info.d_model),
        ("parallel_attn_mlp", stated.parallel, info.parallel),
    ):
        if None not in (theirs, ours) and theirs != ours:
            raise InputError(
                f"{circuit.called} is for another architecture: its {key} is {str(theirs).lower()}, and that of "
                f"{info.name} is {str(ours).lower()}. Choose the model that it was found in."
            )
