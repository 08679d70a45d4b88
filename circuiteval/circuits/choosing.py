"""From the circuit that a file states to the nodes or the edges that are to be judged."""

from dataclasses import replace

from circuiteval.circuits.circuit import ChosenCircuit, StatedCircuit
from circuiteval.circuits.components import EdgeChoice, Member, Node, counted_nodes, node_set, universe_of
from circuiteval.circuits.graph import Graph
from circuiteval.circuits.sites import EDGES, NEURON_LEVEL, NEURONS, NODES, UNIVERSES
from circuiteval.core import InputError, Note, counted


def choose(
    circuit: StatedCircuit,
    top_k: int | None = None,
    positions: bool = True,
    *,
    level: str = "auto",
    universe: str = "auto",
    top_edges: int | None = None,
    select: EdgeChoice = "top",
) -> ChosenCircuit:
    """Return what is to be judged of a circuit. The other arguments are the `circuit` keys of the same names."""
    if select != "top" and top_edges is None:
        raise InputError(f"circuit.select={select} says how edges are chosen. Say how many, as circuit.top_edges=N.")
    of_nodes = level in (NODES, NEURON_LEVEL)
    for_nodes = {f"level={level}": of_nodes, "top_k": top_k is not None, "universe": universe != "auto"}
    for_edges = {"level=edges": level == EDGES, "top_edges": top_edges is not None}
    node_key, edge_key = (next(filter(is_set.get, is_set), None) for is_set in (for_nodes, for_edges))
    if node_key and edge_key:
        raise InputError(f"circuit.{node_key} is for nodes, and circuit.{edge_key} for edges. Leave one out.")
    chosen = ChosenCircuit(**vars(circuit), top=top_edges if edge_key else top_k, choice=select)
    if not edge_key and (circuit.wiring is None or of_nodes or circuit.prefers_nodes):
        if level == NEURON_LEVEL:
            universe = _neuron_universe(circuit, universe)
        return _choose_nodes(chosen, circuit.universe if universe == "auto" else universe, positions)
    if node_key:
        raise InputError(
            f"circuit.{node_key} is for nodes, and this is a circuit of edges. Add circuit.level=nodes to judge "
            "its heads and MLPs, or leave the key out. circuit.top_edges takes the best edges."
        )
    if circuit.wiring is None:
        raise InputError(f"{circuit.called} has no edges. Give a file that has, or judge its nodes.")
    wiring = circuit.wiring if positions else replace(circuit.wiring, at={})
    of_edges = wiring.source_positions
    if positions and (placed := [node for node, at in circuit.members if at and at != of_edges.get(node)]):
        raise InputError(
            f"The circuit names positions for {placed[0]}, and its edges don't have the same. Give `at` to the edges, "
            "as in a role with `edges` and `at`, or set circuit.positions=false."
        )
    return replace(chosen, wiring=wiring, notes=tuple(map(Note, wiring.caveats)))


def choose_like(circuit: StatedCircuit, graph: Graph) -> ChosenCircuit:
    """Return what is to be compared with a selection from `graph`. Beside nodes, a circuit of edges is its nodes."""
    return choose(circuit, level="auto" if graph.level == EDGES else NODES)


def _neuron_universe(circuit: StatedCircuit, asked: str) -> str:
    """Return the universe for `circuit.level=neurons`: the user's, the file's, or the smallest that holds its heads."""
    if asked != "auto" and UNIVERSES[asked].level != NEURON_LEVEL:
        raise InputError(f"circuit.level=neurons, but the universe `{asked}` has none. Leave one key out.")
    for stated in (asked, circuit.universe):
        if stated != "auto" and UNIVERSES[stated].level == NEURON_LEVEL:
            return stated
    return universe_of([*circuit.named_nodes, Node(0, 0, NEURONS)])


def _choose_nodes(circuit: ChosenCircuit, universe: str, positions: bool) -> ChosenCircuit:
    if circuit.no_nodes:
        raise InputError(f"{circuit.called}: {circuit.no_nodes}")
    if universe != "auto":
        circuit = _ranked_within(circuit, universe)
    elif circuit.ranking and any(node.kind == NEURONS for node in circuit.named_nodes):
        circuit = _ranked_within(circuit, universe_of(circuit.named_nodes))  # an MLP's score is none of its neurons'
    if circuit.top is not None:
        circuit = replace(circuit, members=_top_members(circuit, circuit.top), member_notes=())
    if universe == "auto":
        # Edges are chosen from those of the MLPs too.
        universe = universe_of([*circuit.named_nodes, *([Node(0, 0), Node.mlp(0)] if circuit.wiring else [])])
    members = circuit.members if positions else node_set(map(Member, circuit.nodes))
    notes = (*_edges_ignored(circuit), *circuit.member_notes, *circuit.notes)
    return replace(circuit, members=members, wiring=None, universe=universe, notes=notes)


def _ranked_within(circuit: ChosenCircuit, universe: str) -> ChosenCircuit:
    """Return the circuit without the scores of nodes that the universe lacks."""
    ranking = circuit.ranking
    kinds = UNIVERSES[universe].kinds
    if ranking is None or not (outside := [node for node in ranking.scores if node.kind not in kinds]):
        return circuit
    scores = {node: score for node, score in ranking.scores.items() if node.kind in kinds}
    members = circuit.members
    if set(circuit.nodes) == set(ranking.scores):  # it lists what it ranks, so those nodes weren't chosen
        members = tuple(member for member in members if member.node in scores)
    left_out = counted_nodes(outside, list(dict.fromkeys(node.kind for node in outside)))
    note = Note.set_aside(f"The scores of {left_out} were left out of the ranking, as the universe is `{universe}`.")
    return replace(circuit, members=members, ranking=replace(ranking, scores=scores), notes=(*circuit.notes, note))


def _top_members(circuit: StatedCircuit, k: int) -> tuple[Member, ...]:
    if circuit.ranking is None:
        raise InputError("circuit.top_k needs scores, and the circuit has none. +protocol=patching writes some.")
    ranked = circuit.ranking.best_first(absolute=True)
    if not 1 <= k <= len(ranked):
        raise InputError(f"circuit.top_k={k} must lie between 1 and {len(ranked)}: {counted_nodes(ranked)} are ranked.")
    at = dict(circuit.members)
    return node_set(Member(node, at.get(node, ())) for node in ranked[:k])


def _edges_ignored(circuit: ChosenCircuit) -> list[Note]:
    """Return a caveat if a circuit of edges is judged as nodes."""
    if circuit.wiring is None or not (marked := circuit.wiring.marked).any():
        return []
    size = counted(len(marked), "edge") if marked.all() else f"{marked.sum():,} of {len(marked):,} edges"
    nodes = ("" if circuit.top is None else "the ranking's top ") + counted_nodes(circuit.nodes)
    caveat = f"The file is an edge graph with {size} in. It is evaluated as {nodes}, each with all its edges"
    return [Note(f"{caveat}, so figures for the edge circuit don't carry over.")]
