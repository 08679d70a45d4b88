"""From the circuit that a file holds to the one that is judged. Caveats come last, so that they describe that one."""

from dataclasses import replace

from circuiteval.circuits.circuit import Circuit
from circuiteval.circuits.edge_choosing import placed_edges
from circuiteval.circuits.edges import EdgeChoice
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Member, counted_nodes, node_set, universe_of
from circuiteval.circuits.sites import EDGES
from circuiteval.core import InputError, counted, located
from circuiteval.models import ModelInfo


def as_judged(
    circuit: Circuit,
    top_k: int | None = None,
    positions: bool = True,
    *,
    level: str = "auto",
    universe: str = "auto",
    top_edges: int | None = None,
    select: EdgeChoice = "top",
) -> Circuit:
    """With its level and universe settled, and all that should be said of it in `caveats`.

    The arguments are the `circuit` keys of the same names.
    """
    if select != "top" and top_edges is None:
        raise InputError(f"circuit.select={select} says how edges are chosen. Say how many, as circuit.top_edges=N.")
    for_nodes = {"level=nodes": level == "nodes", "top_k": top_k is not None, "universe": universe != "auto"}
    for_edges = {"level=edges": level == EDGES, "top_edges": top_edges is not None}
    of_nodes, of_edges = (next((key for key in keys if keys[key]), None) for keys in (for_nodes, for_edges))
    if of_nodes and of_edges:
        raise InputError(f"circuit.{of_nodes} is for nodes, and circuit.{of_edges} for edges. Leave one out.")
    if of_edges or (circuit.wiring and level != "nodes" and not circuit.of_nodes):
        if of_nodes:
            raise InputError(
                f"circuit.{of_nodes} is for nodes, and this is a circuit of edges. Add circuit.level=nodes to judge "
                "its heads and MLPs, or leave the key out. circuit.top_edges takes the best edges."
            )
        return _as_edges(circuit, positions, top_edges, select)
    return _as_nodes(circuit if universe == "auto" else replace(circuit, universe=universe), top_k, positions)


def placed(circuit: Circuit, info: ModelInfo) -> tuple[Circuit, Selection]:
    """A circuit from `as_judged` in this model. Refuses one that was made for another architecture."""
    circuit.check_shape(info)
    for what, its, ours in (
        ("d_model", circuit.d_model, info.d_model),
        ("parallel_attn_mlp", circuit.parallel, info.parallel),
    ):
        if None not in (its, ours) and its != ours:
            raise InputError(
                f"{circuit.called} is for another architecture: its {what} is {str(its).lower()}, and that of "
                f"{info.name} is {str(ours).lower()}. Choose the model that it was found in."
            )
    if circuit.wiring is None:
        return circuit, circuit.select_in(info)
    with located(circuit.called):
        return placed_edges(circuit, info)


def has_members(circuit: Circuit, selection: Selection) -> bool:
    """Tells a circuit from `placed` from a mere ranking, whose file doesn't say which nodes or edges are in."""
    if wiring := circuit.wiring:
        return wiring.top is not None or (bool(wiring.marked.any()) and not _ranks_all_edges(circuit))
    return circuit.top_k is not None or not (circuit.only_ranks or _ranks_all_heads(circuit, selection))


def require_members(circuit: Circuit, selection: Selection) -> None:
    if not has_members(circuit, selection):
        key = "top_edges" if circuit.wiring else "top_k"
        raise InputError(
            f"{circuit.called} ranks {selection.graph.level} by score, and doesn't say which of them are the circuit. "
            f"Take the best N with circuit.{key}=N, or judge every size with +protocol=curve."
        )


def _ranks_all_edges(circuit: Circuit) -> bool:
    return circuit.edge_ranking is not None and circuit.unpruned is not None and bool(circuit.unpruned.mask.all())


def _ranks_all_heads(circuit: Circuit, selection: Selection) -> bool:
    lists_what_it_scores = circuit.ranking is not None and set(circuit.nodes) == set(circuit.ranking.scores)
    return lists_what_it_scores and bool(selection.graph.heads_in(selection).all())


def circuit_of(selection: Selection, name: str) -> Circuit:
    """What `placed` gives for a file that lists just these members."""
    graph = selection.graph
    if isinstance(graph, NodeGraph):
        sites = node_set(Member(graph.nodes[i]) for i in selection.indices)
        return Circuit(sites, name, universe=graph.universe)
    return Circuit((), name, unpruned=selection)


def _as_edges(circuit: Circuit, positions: bool, top: int | None, choice: EdgeChoice) -> Circuit:
    if (wiring := circuit.wiring) is None:
        raise InputError(f"{circuit.called} has no edges. Give a file that has, or judge its nodes.")
    if positions and any(site.at for site in circuit.sites):
        raise InputError(
            "Edges stand at every position, and the circuit names positions. "
            "Take them out, or set circuit.positions=false."
        )
    return replace(circuit, wiring=replace(wiring, top=top, choice=choice), caveats=wiring.caveats, node_caveats=())


def _as_nodes(circuit: Circuit, top_k: int | None, positions: bool) -> Circuit:
    if circuit.no_nodes:
        raise InputError(f"{circuit.called}: {circuit.no_nodes}")
    ranking, caveats = circuit.ranking, list(circuit.caveats)
    if ranking and circuit.universe == "heads" and universe_of(ranking.scores) != "heads":
        heads = {node: score for node, score in ranking.scores.items() if not node.is_mlp}
        left_out = counted(len(ranking.scores) - len(heads), "MLP")
        caveats.append(f"The scores of {left_out} were left out of the ranking, as the universe is `heads`.")
        if set(circuit.nodes) == set(ranking.scores):  # a ranking, whose MLPs aren't chosen members
            circuit = replace(circuit, sites=tuple(site for site in circuit.sites if site.node in heads))
        circuit = replace(circuit, ranking=replace(ranking, scores=heads))
    if top_k is not None:
        circuit = _top(circuit, top_k)
    sites = circuit.sites if positions else node_set(map(Member, circuit.nodes))
    caveats = [*_about_edges(circuit), *circuit.node_caveats, *caveats]
    circuit = replace(circuit, sites=sites, universe=circuit.stated_universe, wiring=None)
    return replace(circuit, caveats=tuple(caveats), node_caveats=())


def _top(circuit: Circuit, k: int) -> Circuit:
    if circuit.ranking is None:
        raise InputError("circuit.top_k needs scores, and the circuit has none. +protocol=patching writes some.")
    ranked, at = circuit.ranking.best_first(absolute=True), dict(circuit.sites)
    if not 1 <= k <= len(ranked):
        raise InputError(f"circuit.top_k={k} must lie between 1 and {len(ranked)}: {counted_nodes(ranked)} are ranked.")
    sites = node_set(Member(node, at.get(node, ())) for node in ranked[:k])
    return replace(circuit, sites=sites, top_k=k, node_caveats=())


def _about_edges(circuit: Circuit) -> list[str]:
    if circuit.wiring is None or not circuit.wiring.marked.any():
        return []
    which, marked = "" if circuit.top_k is None else "the ranking's top ", circuit.wiring.marked
    size = counted(int(marked.sum()), "edge") if marked.all() else f"{marked.sum():,} of {len(marked):,} edges"
    caveat = (
        f"The file is an edge graph with {size} in. It is evaluated as {which}{counted_nodes(circuit.nodes)}, "
        "each with all its edges, so figures for the edge circuit don't carry over."
    )
    return [caveat]
