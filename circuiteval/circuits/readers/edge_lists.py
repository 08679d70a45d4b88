"""Circuits as a list of edges: our own, and Edge-Pruning's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from circuiteval.circuits.circuit import NodeRanking, StatedCircuit
from circuiteval.circuits.edges import Destination, Edge, Wiring
from circuiteval.circuits.nodes import Member, node_set
from circuiteval.circuits.readers.builder import ReadOptions, repeat_notes
from circuiteval.circuits.readers.scores import SUMMED, listed_sign, parse_scores, signed_wiring
from circuiteval.circuits.readers.spelling import POSITIONS, is_edge, parse_edge
from circuiteval.core import counted


def listed_wiring(marked: Sequence[Edge], scores: dict[Edge, float] | None = None) -> Wiring:
    """Return the wiring of a list of edges, with a caveat about any repeats."""
    return replace(Wiring.of(marked, scores), caveats=tuple(_repeat_notes(marked)))


def _repeat_notes(edges: Iterable[Edge]) -> list[str]:
    return repeat_notes("edges", [edge for edge, count in Counter(edges).items() if count > 1])


def with_edges(circuit: StatedCircuit, wiring: Wiring) -> StatedCircuit:
    """Return the circuit with these edges. As nodes, it gains those on the edges, ranked by their edges' scores."""
    named = set(circuit.nodes)
    ranking = circuit.ranking
    if wiring.scores is not None and wiring.scored.all():
        scores = {node: score for node, score in wiring.outgoing().items() if node}
        ranking = NodeRanking(scores, wiring.convention and f"{SUMMED}. {wiring.convention}")
    only_ranks = not named and not wiring.marked.any()
    nodes = set(ranking.scores) if only_ranks and ranking else wiring.nodes
    no_nodes = "It has no edges." if only_ranks and not nodes else None
    members = node_set([*circuit.members, *map(Member, nodes - named)])
    wiring = replace(wiring, caveats=(*circuit.caveats, *wiring.caveats))
    return replace(circuit, members=members, ranking=ranking, wiring=wiring, no_nodes=no_nodes, only_ranks=only_ranks)


def scored_wiring(
    marked: list[Edge], typed: Mapping[Edge, object], helpful: str | None, convention: str | None = None
) -> Wiring:
    """Return the wiring of edges that have scores, signed so that helpful is positive where that can be told."""
    scores = parse_scores(typed)
    wiring = listed_wiring(marked, scores)
    if convention and not helpful:
        return replace(wiring, convention=convention)
    return signed_wiring(wiring, convention or "The file's edge scores", *listed_sign(scores.values(), helpful))


def is_edge_pruning(entries: Sequence[Any]) -> bool:
    pairs = all(is_edge(entry) and not isinstance(entry, str) for entry in entries)
    return pairs and any(reader == "resid_post" for _, reader in entries)


def circuit_from_edge_pruning(pairs: Sequence[Sequence[str]], options: ReadOptions) -> StatedCircuit:
    wiring = foreign_wiring(pairs, _repeat_notes(parse_edge(pair) for pair in pairs if pair[0] != POSITIONS))
    if None not in wiring.sources:
        # Its default is to mask no edge from the embeddings, and then to list none.
        edges = [wiring.edge(i) for i in range(len(wiring.pairs))]
        fed = [Edge(None, Destination(node)) for node in [*sorted(wiring.nodes), None]]
        caveat = (
            "The file has no edge from the token embedding, which Edge-Pruning then never ablates. "
            "So `input` was joined to each of the circuit's nodes, and to the logits."
        )
        wiring = replace(Wiring.of([*edges, *fed]), caveats=(*wiring.caveats, caveat))
    return with_edges(StatedCircuit(name=options.name), replace(wiring, shared_keys=True))


def foreign_wiring(pairs: Sequence[Sequence[str]], caveats: Sequence[str] = ()) -> Wiring:
    """Return the wiring of another tool's (source, destination) pairs, without those from position embeddings."""
    edges = [parse_edge(pair) for pair in pairs if pair[0] != POSITIONS]
    if lost := len(pairs) - len(edges):
        caveats = [
            *caveats,
            f"Position embeddings are never ablated here, so {counted(lost, 'edge')} from them aren't counted.",
        ]
    return replace(Wiring.of(edges), caveats=tuple(caveats))
