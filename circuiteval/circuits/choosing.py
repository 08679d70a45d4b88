"""From the circuit that a file holds to the one that is judged. Caveats come last, so that they describe that one."""

from dataclasses import replace
from typing import Literal, cast

from circuiteval.circuits.circuit import Circuit
from circuiteval.circuits.edge_choosing import placed_edges
from circuiteval.circuits.edge_graph import EDGES
from circuiteval.circuits.edges import EdgeChoice
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Site, Universe, counted_nodes, node_set, smallest_universe
from circuiteval.core import InputError, counted, located
from circuiteval.models import ModelInfo


def as_judged(
    circuit: Circuit,
    top_k: int | None = None,
    positions: bool = True,
    *,
    level: str = "auto",
    universe: Universe | Literal["auto"] = "auto",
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
    if of_edges or (circuit.wiring and not of_nodes and not circuit.of_nodes):
        return _as_edges(circuit, positions, top_edges, select)
    return _as_nodes(circuit if universe == "auto" else replace(circuit, universe=universe), top_k, positions)


def placed(circuit: Circuit, info: ModelInfo) -> tuple[Circuit, Selection]:
    """A circuit from `as_judged` in this model. Refuses one that was made for another architecture."""
    circuit.check_shape(info.n_layers, info.n_heads)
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
        return circuit, circuit.select(info.n_layers, info.n_heads)
    with located(circuit.called):
        return placed_edges(circuit, info)


def circuit_of(selection: Selection, name: str) -> Circuit:
    """What `placed` gives for a file that lists just these members."""
    graph = selection.graph
    if isinstance(graph, NodeGraph):
        sites = node_set(Site(graph.nodes[i]) for i in selection.indices)
        return Circuit(sites, name, universe=cast(Universe, graph.universe))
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
    if ranking and circuit.universe == "heads" and smallest_universe(ranking.scores) != "heads":
        heads = {node: score for node, score in ranking.scores.items() if not node.is_mlp}
        left_out = counted(len(ranking.scores) - len(heads), "MLP")
        caveats.append(f"The scores of {left_out} were left out of the ranking, as the universe is `heads`.")
        # A file that only ranks has all its scored nodes as the circuit.
        if top_k is None and set(circuit.nodes) == set(ranking.scores):
            top_k = len(heads)
        circuit = replace(circuit, ranking=replace(ranking, scores=heads))
    if top_k is not None:
        circuit = _top(circuit, top_k)
    sites = circuit.sites if positions else node_set(map(Site, circuit.nodes))
    caveats = [*_about_edges(circuit, top_k), *circuit.node_caveats, *caveats]
    circuit = replace(circuit, sites=sites, universe=circuit.stated_universe, wiring=None)
    return replace(circuit, caveats=tuple(caveats), node_caveats=())


def _top(circuit: Circuit, k: int) -> Circuit:
    if circuit.ranking is None:
        raise InputError(
            "circuit.top_k needs scores, and the circuit has none. "
            "If its file has scores, give their sign as circuit.helpful; +protocol=patching writes a ranked file."
        )
    ranked, at = circuit.ranking.best_first(), dict(circuit.sites)
    if not 1 <= k <= len(ranked):
        raise InputError(f"circuit.top_k={k} must lie between 1 and {len(ranked)}: {counted_nodes(ranked)} are ranked.")
    top = replace(circuit, sites=node_set(Site(node, at.get(node, ())) for node in ranked[:k]), node_caveats=())
    if top.stated_universe == smallest_universe(ranked):
        return top
    fate = "all MLPs still run" if top.stated_universe == "heads" else "all MLPs are ablated"
    caveat = (
        f"The ranking is of {counted_nodes(ranked)}, but its top {counted(k, 'node')} are judged in the universe "
        f"`{top.stated_universe}`, so {fate}. Their figures can't be set beside those in the ranking's own "
        f"universe. Set circuit.universe={smallest_universe(ranked)} for that one."
    )
    return replace(top, node_caveats=(caveat,))


def _about_edges(circuit: Circuit, top_k: int | None) -> list[str]:
    if circuit.wiring is None or not circuit.wiring.marked.any():
        return []
    which, marked = "" if top_k is None else "the ranking's top ", circuit.wiring.marked
    size = counted(int(marked.sum()), "edge") if marked.all() else f"{marked.sum():,} of {len(marked):,} edges"
    caveat = (
        f"The file is an edge graph with {size} in. It is evaluated as {which}{counted_nodes(circuit.nodes)}, "
        "each with all its edges, so figures for the edge circuit don't carry over."
    )
    if top_k is None and circuit.sites and circuit.stated_universe == "heads":
        return [caveat, "The graph leaves every MLP out, but all MLPs still run. circuit.universe can change that."]
    return [caveat]
