"""From the edges that a file lists to those that are judged: placed in a model's graph, chosen, and pruned."""

import heapq
from dataclasses import replace

import numpy as np

from circuiteval.circuits.circuit import Circuit
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.edges import PORTS, Destination, EdgeRanking, Wiring
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.graphs import edge_graph_of
from circuiteval.core import InputError, counted, listed
from circuiteval.models import ModelInfo

NAMED_NODES = 12


def placed_edges(circuit: Circuit, info: ModelInfo) -> tuple[Circuit, Selection]:
    wiring = circuit.wiring
    assert wiring is not None
    graph = edge_graph_of(info)
    if wiring.shared_keys and info.n_kv_heads not in (None, info.n_heads):
        raise InputError(
            "Edge-Pruning numbers k and v by key-value head, and here each query head has its own. "
            "List them under `edges` for each query head, or set circuit.level=nodes."
        )
    marked, ranking = _in_graph(wiring, graph)
    caveats = list(circuit.caveats)
    if wiring.top is not None:
        chosen = graph.select(best_edges(graph, ranking, wiring.top, wiring.choice))
        if unscored := int((~wiring.scored).sum()):
            caveats.append(
                f"circuit.top_edges passes over the {counted(unscored, 'edge')} that it lists with no score."
            )
    elif ranking and not marked.any():
        chosen = graph.masked(~np.isnan(ranking.scores))
    else:
        chosen = graph.masked(marked)
    selection = chosen.pruned()
    if not chosen:
        raise InputError("It has no edge in. Add some, or set circuit.level=nodes.")
    before, after = (graph.nodes_in(each).members for each in (chosen, selection))
    dangled = _some([name for name in before if name not in after])
    dangled = f"These dangled, with no way in from the input or out to the logits: {dangled}."
    if not selection:
        remedy = "Add edges that join them" if wiring.top is None else "Raise circuit.top_edges"
        raise InputError(
            f"Pruning leaves none of its {counted(len(chosen), 'edge')}. {dangled} "
            f"{remedy}, or set circuit.level=nodes."
        )
    if len(selection) < len(chosen):
        caveats.append(f"Pruning left {len(selection):,} of its {len(chosen):,} edges. {dangled}")
    if wiring.top is None and (idle := [str(node) for node in circuit.nodes if str(node) not in before]):
        caveats.append(f"These nodes lie on none of its edges, so they aren't in the circuit: {_some(idle)}.")
    return replace(circuit, unpruned=chosen, edge_ranking=ranking, caveats=tuple(caveats)), selection


def best_edges(graph: EdgeGraph, ranking: EdgeRanking | None, count: int, choice: str) -> np.ndarray:
    """By absolute score. `greedy` starts at the logits, and takes only edges into the nodes that it has reached."""
    if ranking is None:
        raise InputError("circuit.top_edges needs edge scores, and there are none. +protocol=discover writes some.")
    order = ranking.best_first(absolute=True)[: np.count_nonzero(~np.isnan(ranking.scores))]
    if not 1 <= count <= len(order):
        raise InputError(f"circuit.top_edges={count} must lie between 1 and {len(order)}: so many edges are scored.")
    if choice == "top":
        return order[:count]
    source, destination = graph.ends(order)
    by_reader = np.argsort(graph.owner[destination], kind="stable")
    into = np.split(by_reader, np.searchsorted(graph.owner[destination[by_reader]], np.arange(len(graph.sources)) + 1))
    candidates, reached = into[-1].tolist(), set()  # ranks in `order`
    taken: list[int] = []
    while candidates and len(taken) < count:
        taken.append(heapq.heappop(candidates))
        if (node := source[taken[-1]]) not in reached:
            reached.add(node)
            for rank in into[node].tolist():
                heapq.heappush(candidates, rank)
    return order[taken]


def _in_graph(wiring: Wiring, graph: EdgeGraph) -> tuple[np.ndarray, EdgeRanking | None]:
    """The mask of the marked edges, and the scores. A head with no port becomes its three."""
    source_at, destination_at = ({end: i for i, end in enumerate(ends)} for ends in (graph.sources, graph.destinations))
    whole = np.array([each not in destination_at for each in wiring.destinations], dtype=bool)
    first_ports = (each if each in destination_at else Destination(each.node, PORTS[0]) for each in wiring.destinations)
    source = np.array([source_at[each] for each in wiring.sources], dtype=int)[wiring.pairs[:, 0]]
    destination = np.array([destination_at[each] for each in first_ports], dtype=int)[wiring.pairs[:, 1]]
    if (backwards := source >= graph.reach[destination]).any():
        edge = wiring.edge(int(backwards.argmax()))
        ends = (edge.source, edge.destination.node)
        beside = graph.parallel and ends[0] and ends[1] and ends[0].layer == ends[1].layer
        why = "This model's blocks are parallel, so a layer's heads and MLP don't feed each other."
        raise InputError(
            f"{edge} is no edge. {why if beside else 'Write the source first, and a later node after it.'}"
        )
    marked, all_three = np.zeros(len(graph), dtype=bool), whole[wiring.pairs[:, 1]]
    for port in range(len(PORTS)):
        here = wiring.marked & (all_three | (port == 0))
        marked[graph.first_edge[destination[here] + port * graph.n_heads] + source[here]] = True
    if wiring.scores is None:
        return marked, None
    if (vague := all_three & wiring.scored).any():
        edge = wiring.edge(int(vague.argmax()))
        raise InputError(f"{edge} stands for three edges, and has one score. Score each, like {edge}.q.")
    scores = np.full(len(graph), np.nan)
    scores[(graph.first_edge[destination] + source)[wiring.scored]] = wiring.scores[wiring.scored]
    return marked, EdgeRanking(scores, wiring.convention)


def _some(names: list[str]) -> str:
    more = len(names) - NAMED_NODES
    return listed([*names[:NAMED_NODES], *([f"{more:,} more"] if more > 0 else [])])
