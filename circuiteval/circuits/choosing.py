"""From the circuit that a file holds to the one that is judged. Caveats come last, so that they describe that one."""

from dataclasses import replace

from circuiteval.circuits.circuit import Circuit
from circuiteval.circuits.nodes import Site, counted_nodes, node_set, smallest_universe
from circuiteval.core import InputError, counted


def as_judged(circuit: Circuit, top_k: int | None = None, positions: bool = True) -> Circuit:
    """With its universe settled, and all that should be said of it in `caveats`."""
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
    return replace(circuit, sites=sites, universe=circuit.stated_universe, caveats=tuple(caveats), node_caveats=())


def _top(circuit: Circuit, k: int) -> Circuit:
    if circuit.ranking is None:
        raise InputError(
            f"circuit.top_k needs scores, and circuit {circuit.name!r} has none. "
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
    if circuit.edges is None:
        return []
    which = "" if top_k is None else "the ranking's top "
    caveat = (
        f"The file is an edge graph with {circuit.edges[0]:,} of {circuit.edges[1]:,} edges in. It is evaluated as "
        f"{which}{counted_nodes(circuit.nodes)}, each with all its edges, so figures for the edge circuit don't "
        "carry over."
    )
    if top_k is None and circuit.sites and circuit.stated_universe == "heads":
        return [caveat, "The graph leaves every MLP out, but all MLPs still run. circuit.universe can change that."]
    return [caveat]
