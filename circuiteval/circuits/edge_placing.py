"""From the edges that a file lists to those that are judged: numbered in a model's graph, chosen, and pruned."""

import heapq
from typing import NamedTuple

import numpy as np

from circuiteval.circuits.circuit import ChosenEdges
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.edges import PORTS, Destination, Edge, Wiring
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.graphs import edge_graph_of
from circuiteval.circuits.rankings import Ranking
from circuiteval.core import InputError, counted, listed
from circuiteval.models import ModelInfo

NAMED_NODES = 12  # in one message


class SelectedEdges(NamedTuple):
    unpruned: Selection
    selection: Selection
    ranking: Ranking | None
    caveats: list[str]


def select_edges(circuit: ChosenEdges, info: ModelInfo) -> SelectedEdges:
    """Return the circuit's edges in a model, or refuse a circuit of which pruning leaves none."""
    wiring = circuit.wiring
    graph = edge_graph_of(info)
    if wiring.shared_keys and info.n_kv_heads not in (None, info.n_heads):
        raise InputError(
            "Edge-Pruning numbers k and v by key-value head, and here each query head has its own. "
            "List them under `edges` for each query head, or set circuit.level=nodes."
        )
    marked, ranking = _number_in(graph, wiring)
    caveats = []
    if circuit.top is not None:
        chosen = graph.select(best_edges(graph, ranking, circuit.top, circuit.choice))
        if unscored := int((~wiring.scored).sum()):
            caveats.append(
                f"circuit.top_edges passes over the {counted(unscored, 'edge')} that it lists with no score."
            )
    elif ranking and not marked.any():
        chosen = graph.masked(~np.isnan(ranking.scores))
    else:
        chosen = graph.masked(marked)
    if not chosen:
        raise InputError("It has no edge in. Add some, or set circuit.level=nodes.")

    selection = chosen.pruned()
    before, after = (graph.nodes_in(each).members for each in (chosen, selection))
    lost = _name_some([name for name in before if name not in after])
    dangled = f"These dangled, with no way in from the input or out to the logits: {lost}."
    if not selection:
        remedy = "Add edges that join them" if circuit.top is None else "Raise circuit.top_edges"
        raise InputError(
            f"Pruning leaves none of its {counted(len(chosen), 'edge')}. {dangled} "
            f"{remedy}, or set circuit.level=nodes."
        )
    if len(selection) < len(chosen):
        caveats.append(f"Pruning left {len(selection):,} of its {len(chosen):,} edges. {dangled}")
    if circuit.top is None and (idle := [str(node) for node in circuit.stated.nodes if str(node) not in before]):
        caveats.append(f"These nodes lie on none of its edges, so they aren't in the circuit: {_name_some(idle)}.")
    return SelectedEdges(chosen, selection, ranking, caveats)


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


def _number_in(graph: EdgeGraph, wiring: Wiring) -> tuple[np.ndarray, Ranking | None]:
    """Return the mask of the marked edges, and the scores. An edge into a head with no port marks all three."""
    source_at, destination_at = ({end: i for i, end in enumerate(ends)} for ends in (graph.sources, graph.destinations))
    first_ports = (each if each in destination_at else Destination(each.node, PORTS[0]) for each in wiring.destinations)
    source = np.array([source_at[each] for each in wiring.sources], dtype=int)[wiring.pairs[:, 0]]
    destination = np.array([destination_at[each] for each in first_ports], dtype=int)[wiring.pairs[:, 1]]
    if (backwards := source >= graph.reach[destination]).any():
        raise _no_such_edge(graph, wiring.edge(int(backwards.argmax())))
    no_port = np.array([each not in destination_at for each in wiring.destinations], dtype=bool)[wiring.pairs[:, 1]]
    marked = np.zeros(len(graph), dtype=bool)
    for port in range(len(PORTS)):
        here = wiring.marked & (no_port | (port == 0))
        marked[graph.first_edge[destination[here] + port * graph.n_heads] + source[here]] = True
    if wiring.scores is None:
        return marked, None
    if (vague := no_port & wiring.scored).any():
        edge = wiring.edge(int(vague.argmax()))
        raise InputError(f"{edge} stands for three edges, and has one score. Score each, like {edge}.q.")
    scores = np.full(len(graph), np.nan)
    scores[(graph.first_edge[destination] + source)[wiring.scored]] = wiring.scores[wiring.scored]
    return marked, Ranking(scores)


def _no_such_edge(graph: EdgeGraph, edge: Edge) -> InputError:
    reader = edge.destination.node
    if graph.parallel and edge.source and reader and edge.source.layer == reader.layer:
        why = "This model's blocks are parallel, so a layer's heads and MLP don't feed each other."
    else:
        why = "Write the source first, and a later node after it."
    return InputError(f"{edge} is no edge. {why}")


def _name_some(names: list[str]) -> str:
    more = len(names) - NAMED_NODES
    return listed([*names[:NAMED_NODES], *([f"{more:,} more"] if more > 0 else [])])
