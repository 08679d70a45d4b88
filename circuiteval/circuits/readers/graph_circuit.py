"""EAP-IG and MIB graphs as circuits: of edges and of nodes, each ranked where the file has scores."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.edges import INPUT, LOGITS, EdgeSource, Wiring
from circuiteval.circuits.nodes import Member, Node, node_set
from circuiteval.circuits.rankings import NodeRanking
from circuiteval.circuits.readers.graph_files import OWN_KEY, GraphFile, graph_from_json, graph_from_pt
from circuiteval.circuits.readers.options import ReadOptions
from circuiteval.circuits.readers.origin import text_under, with_origin
from circuiteval.circuits.readers.scores import SUMMED, signed_ranking, signed_wiring
from circuiteval.circuits.readers.spelling import parse_node
from circuiteval.core import InputError, Note

CLEAR_SHARE = 0.1  # a total that is less than this share of its terms' sizes may have its sign by chance
BY_NODES = "as the input's score and the sum over all nodes both show"
BY_EDGES = "as the sums over the edges out of the input and into the logits both show"
BY_FILE = "as the file says"


def circuit_from_graph_json(data: Mapping[str, Any], options: ReadOptions) -> StatedCircuit:
    about = data.get(OWN_KEY, {})
    if not isinstance(about, Mapping):
        raise InputError(f"`{OWN_KEY}` should be a mapping that describes the graph. Restore it, or remove it.")
    graph = replace(graph_from_json(data), convention=text_under(about, "convention"))
    return with_origin(_circuit(graph, options), about)


def circuit_from_graph_tensors(data: object, options: ReadOptions) -> StatedCircuit:
    return _circuit(graph_from_pt(data), options)


def _circuit(graph: GraphFile, options: ReadOptions) -> StatedCircuit:
    layers, heads, *_ = graph.architecture
    for node in _nodes(graph.chosen):
        if node.layer >= layers or node.unit >= heads:
            raise InputError(f"The graph names {node}, but its cfg has {layers} layers of {heads} heads. Fix one.")
    marked = _nodes(name for name, chosen in graph.chosen.items() if chosen)
    on_edges = graph.wiring.nodes
    nodes = marked or on_edges
    scores_nodes = any(score for name, score in graph.node_scores.items() if name not in (INPUT, LOGITS))
    scores_edges = graph.wiring.scores is not None
    ranking, caveats = _ranking(graph, scores_nodes, options.helpful)
    member_notes = []
    if unmarked := len(on_edges - marked):
        caveat = f"{unmarked} nodes lie on the graph's edges but aren't marked in; they are"
        member_notes.append(
            Note.set_aside(f"{caveat} left out.") if marked else Note(f"{caveat} taken as the circuit.")
        )
    return StatedCircuit(
        name=options.name,
        notes=tuple(map(Note, caveats)),
        members=node_set(map(Member, nodes or (ranking.scores if ranking else ()))),
        ranking=ranking,
        wiring=_signed_edges(graph, options.helpful),
        architecture=graph.architecture,
        only_ranks=not nodes and (scores_nodes or scores_edges),
        prefers_nodes=not graph.wiring.marked.any() and bool(nodes or (scores_nodes and not scores_edges)),
        member_notes=tuple(member_notes),
    )


def _nodes(names: Iterable[str]) -> set[Node]:
    return {parse_node(name) for name in names if name not in (INPUT, LOGITS)}


def _signed_edges(graph: GraphFile, helpful: str | None) -> Wiring:
    """Return the graph's edges, with their scores signed so that helpful is positive where that can be told."""
    if (wiring := graph.wiring).scores is None:
        return wiring
    sign, because, caveats = _helpful_sign(graph, helpful, _sign_of_edges(wiring), BY_EDGES)
    return replace(signed_wiring(wiring, graph.convention or "The graph's edge scores", sign, because), caveats=caveats)


def _ranking(graph: GraphFile, scores_nodes: bool, helpful: str | None) -> tuple[NodeRanking | None, list[str]]:
    """Return the nodes' ranking, and its caveats."""
    named: dict[EdgeSource, float]
    if scores_nodes:
        named = {None if n == INPUT else parse_node(n): score for n, score in graph.node_scores.items() if n != LOGITS}
        shown_sign = _sign_of_whole_effect(named.get(None, 0.0), [score for node, score in named.items() if node])
        what = graph.convention or "The graph's node scores"
        evidence = BY_NODES
    elif graph.wiring.scores is None:
        return None, []
    elif not graph.wiring.scored.all():
        # A sum over some of a node's edges would pass for its score.
        return None, ["Some of the graph's edges have no score, so its nodes aren't ranked."]
    else:
        named = graph.wiring.outgoing()
        shown_sign = _sign_of_edges(graph.wiring)
        what = SUMMED
        evidence = BY_EDGES
    scores = {node: score for node, score in named.items() if node}
    if not scores:
        return None, []
    sign, because, conflict = _helpful_sign(graph, helpful, shown_sign, evidence)
    unscored = len(_nodes(graph.chosen) - set(scores))
    caveats = [f"{unscored} of the graph's nodes have no score, and aren't in its ranking."] if unscored else []
    return signed_ranking(scores, what, sign, because), [*caveats, *conflict]


def _helpful_sign(
    graph: GraphFile, helpful: str | None, shown_sign: str | None, evidence: str
) -> tuple[str | None, str, tuple[str, ...]]:
    """Return the helpful sign, the reason for it, and a caveat if the user's sign and the file's differ."""
    if graph.convention:
        shown_sign = "positive"
        evidence = BY_FILE
    if not helpful:
        return shown_sign, evidence, ()
    conflict = f"circuit.helpful={helpful} was followed, but helpful looks {shown_sign}, {evidence}."
    return helpful, "as circuit.helpful says", (conflict,) if shown_sign not in (None, helpful) else ()


def _sign_of_edges(wiring: Wiring) -> str | None:
    assert wiring.scores is not None
    into_logits = np.array([node is None for node, _ in wiring.destinations])[wiring.pairs[:, 1]]
    return _sign_of_whole_effect(wiring.outgoing().get(None, 0.0), np.nan_to_num(wiring.scores[into_logits]).tolist())


def _sign_of_whole_effect(of_input: float, terms: list[float]) -> str | None:
    """Return the sign of the clean prompt's whole effect, which is the helpful one, or None if it isn't clear.

    The sign differs between files with the metric, a loss or a gain. The effect is seen twice: in what
    leaves the input, and in the sum of `terms`. Both must be clear, and agree.
    """
    total = sum(terms)
    if of_input * total <= 0 or abs(total) < CLEAR_SHARE * sum(map(abs, terms)):
        return None
    if abs(of_input) < CLEAR_SHARE * max(map(abs, terms)):
        return None
    return "positive" if total > 0 else "negative"
