"""An edge graph as a circuit of nodes, ranked where it has scores."""

from collections.abc import Iterable
from dataclasses import replace

from circuiteval.circuits import Circuit, Node, Ranking, Site, node_set
from circuiteval.circuits.readers.graph_files import INPUT, LOGITS, GraphFile
from circuiteval.circuits.readers.scores import ASK_FOR_SIGN, signed_ranking
from circuiteval.circuits.readers.spelling import parse_node
from circuiteval.core import InputError

CLEAR_SHARE = 0.1  # a total that is less than this share of its terms' sizes may have its sign by chance


def circuit_from_graph(graph: GraphFile, name: str, helpful: str | None) -> Circuit:
    layers, heads = graph.shape
    for node in _nodes(graph.chosen):
        if node.layer >= layers or node.head >= heads:
            raise InputError(f"The graph names {node}, but its cfg has {layers} layers of {heads} heads. Fix one.")
    marked = _nodes(key for key, chosen in graph.chosen.items() if chosen)
    on_edges = _nodes(graph.on_chosen_edges)
    nodes = marked or on_edges
    ranking, caveats = _ranking(graph, helpful, needed=not nodes)
    edges, of_nodes = None, []
    if not nodes and ranking:
        nodes = set(ranking.scores)
        of_nodes.append(f"The graph marks no node as in, so all {len(nodes)} scored nodes are. circuit.top_k chooses.")
    else:
        edges = graph.n_chosen_edges, graph.n_edges
    if unmarked := len(on_edges - marked):
        fate = "left out" if marked else "taken as the circuit"
        of_nodes.append(f"{unmarked} nodes lie on the graph's edges but aren't marked in; they are {fate}.")
    if graph.has_neurons:
        caveats.append("The graph chooses neurons. Here a node is kept or ablated as a whole.")
    circuit = Circuit(node_set(map(Site, nodes)), name, shape=graph.shape, ranking=ranking, edges=edges)
    return replace(circuit, caveats=tuple(caveats), node_caveats=tuple(of_nodes))


def _nodes(names: Iterable[str]) -> set[Node]:
    return {parse_node(name) for name in names if name not in (INPUT, LOGITS)}


def _ranking(graph: GraphFile, helpful: str | None, needed: bool) -> tuple[Ranking | None, list[str]]:
    if any(score for name, score in graph.node_scores.items() if name not in (INPUT, LOGITS)):
        named, what = graph.node_scores, "The graph's node scores"
        terms = [score for name, score in named.items() if name not in (INPUT, LOGITS)]
        evidence = "as the input's score and the sum over all nodes both show"
    elif graph.partly_scored:
        return None, ["Some of the graph's edges have no score, so its nodes aren't ranked."]
    elif any(graph.outgoing.values()):
        # To first order, ablating a node is ablating all the edges that leave it.
        named, what = (graph.outgoing, "Each node's score is the sum over its outgoing edges, in the circuit or not")
        terms = graph.into_logits
        evidence = "as the sums over the edges out of the input and into the logits both show"
    else:
        return None, []
    scores = {parse_node(name): score for name, score in named.items() if name not in (INPUT, LOGITS)}
    if not scores:
        return None, []
    shown_sign = _sign_of_whole_effect(named.get(INPUT, 0.0), terms)
    caveats = []
    if unscored := len(_nodes(graph.chosen) - set(scores)):
        caveats.append(f"{unscored} of the graph's nodes have no score, and aren't in its ranking.")
    if helpful:
        if shown_sign and shown_sign != helpful:
            caveats.append(f"circuit.helpful={helpful} was followed, but helpful looks {shown_sign}, {evidence}.")
        return signed_ranking(scores, what, helpful, "as circuit.helpful says"), caveats
    if shown_sign:
        return signed_ranking(scores, what, shown_sign, evidence), caveats
    if needed:
        raise InputError(f"The graph's scores don't show which sign helps. {ASK_FOR_SIGN}")
    return None, [f"The graph's scores aren't used, as they don't show which sign helps. {ASK_FOR_SIGN}"]


def _sign_of_whole_effect(of_input: float, terms: list[float]) -> str | None:
    """The clean prompt as a whole helps the task, so the sign of its effect is the helpful one.

    The sign differs between files with the metric, a loss or a gain. The effect is seen twice: in what
    leaves the input, and in the sum of `terms`. Both must be clear, and agree.
    """
    total = sum(terms)
    if of_input * total <= 0 or abs(total) < CLEAR_SHARE * sum(map(abs, terms)):
        return None
    if abs(of_input) < CLEAR_SHARE * max(map(abs, terms)):
        return None
    return "positive" if total > 0 else "negative"
