"""Circuits as a list of edges: our own, Edge-Pruning's, and ACDC's from `show` and from `save_subgraph`.

ACDC also links the stages inside a node, such as a head's q to its output. Those aren't edges.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from circuiteval.circuits.circuit import NodeRanking, StatedCircuit
from circuiteval.circuits.components import Destination, Edge, Member, Positions, Wiring, merged_positions, node_set
from circuiteval.circuits.readers.builder import (
    SUMMED,
    ListedEdge,
    listed_sign,
    parse_scores,
    repeat_notes,
    signed_wiring,
)
from circuiteval.circuits.readers.spelling import POSITIONS, is_edge, parse_edge, parse_index
from circuiteval.core import InputError, counted, shown
from circuiteval.files.limits import MAX_GRAPHVIZ_CHARACTERS, MEGABYTE

GRAPHVIZ = re.compile(r"\s*+(strict\s+)?digraph\b[^{]*\{", re.IGNORECASE)
HEAD_PORT = re.compile(r"a[0-9]+\.[0-9]+_[qkv]")
HOOK = re.compile(r"blocks\.([0-9]+)\.(?:attn\.)?hook_(\w+)")
FULL_NAME = re.compile(r"(.*hook_\w+)\[(.*)\]")  # such as blocks.1.attn.hook_result[:, :, 2]
EMBEDDINGS = {"hook_embed": "input", "hook_pos_embed": POSITIONS, "blocks.0.hook_resid_pre": "input"}


def listed_wiring(
    listed: Sequence[ListedEdge],
    scores: dict[Edge, float] | None = None,
    scored_at: Mapping[Edge, Positions] | None = None,
) -> Wiring:
    """Return the wiring of a list of edges, with a caveat about any repeats. `scored_at` places the unlisted."""
    marked = merged_positions((edge, at) for edge, at, _ in listed)
    repeats = repeat_notes("edges", ((each.edge, count) for each, count in Counter(listed).items()))
    return replace(Wiring.of(marked, scores, {**(scored_at or {}), **marked}), caveats=tuple(repeats))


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
    at = wiring.source_positions
    members = node_set([*circuit.members, *(Member(node, at.get(node, ())) for node in nodes - named)])
    wiring = replace(wiring, caveats=(*circuit.caveats, *wiring.caveats))
    return replace(circuit, members=members, ranking=ranking, wiring=wiring, no_nodes=no_nodes, only_ranks=only_ranks)


def scored_wiring(
    listed: Sequence[ListedEdge],
    typed: Mapping[Edge, Any],
    scored_at: Mapping[Edge, Positions],
    helpful: str | None,
    convention: str | None,
) -> Wiring:
    """Return the wiring of edges that have scores, signed so that helpful is positive where that can be told."""
    scores = parse_scores(typed)
    wiring = listed_wiring(listed, scores, scored_at)
    if convention and not helpful:
        return replace(wiring, convention=convention)
    return signed_wiring(wiring, convention or "The file's edge scores", *listed_sign(scores.values(), helpful))


def is_edge_pruning(entries: Sequence[Any]) -> bool:
    pairs = all(is_edge(entry) and not isinstance(entry, str) for entry in entries)
    return pairs and any(reader == "resid_post" for _, reader in entries)


def circuit_from_edge_pruning(pairs: Sequence[Sequence[str]]) -> StatedCircuit:
    counts = Counter(parse_edge(pair) for pair in pairs if pair[0] != POSITIONS)
    wiring = _foreign_wiring(pairs, repeat_notes("edges", counts.items()))
    if None not in wiring.sources:
        # Its default is to mask no edge from the embeddings, and then to list none.
        fed = [Edge(None, Destination(node)) for node in [*sorted(wiring.nodes), None]]
        caveat = (
            "The file has no edge from the token embedding, which Edge-Pruning then never ablates. "
            "So `input` was joined to each of the circuit's nodes, and to the logits."
        )
        wiring = replace(Wiring.of([*counts, *fed]), caveats=(*wiring.caveats, caveat))
    return with_edges(StatedCircuit(), replace(wiring, shared_keys=True))


def _foreign_wiring(pairs: Sequence[Sequence[str]], caveats: Sequence[str] = ()) -> Wiring:
    """Return the wiring of another tool's (source, destination) pairs, without those from position embeddings."""
    edges = [parse_edge(pair) for pair in pairs if pair[0] != POSITIONS]
    if lost := len(pairs) - len(edges):
        note = f"Position embeddings are never ablated here, so {counted(lost, 'edge')} from them aren't counted."
        caveats = [*caveats, note]
    return replace(Wiring.of(edges), caveats=tuple(caveats))


def circuit_from_graphviz(text: str) -> StatedCircuit:
    import pydot.dot_parser
    from pyparsing import ParseBaseException

    if len(text) > MAX_GRAPHVIZ_CHARACTERS:
        raise InputError(f"A Graphviz file may take {MAX_GRAPHVIZ_CHARACTERS // MEGABYTE} MB at most. Use ACDC's .pth.")
    try:
        # `pydot.graph_from_dot_data` would print the error, and return nothing.
        graphs = pydot.dot_parser.GraphParser.parser.parse_string(text, parse_all=True)
    except (ParseBaseException, RecursionError) as error:
        line = f" at line {error.lineno}" if isinstance(error, ParseBaseException) else ""
        raise InputError(f"Invalid Graphviz{line}. Save the graph again with ACDC's `show`.") from None
    if len(graphs) > 1 or graphs[0].get_type() != "digraph":
        raise InputError("The file must hold one directed graph, as ACDC's `show` writes it.")
    pairs = [(a, b) for a, b in _arrows(graphs[0]) if a != b and not (HEAD_PORT.fullmatch(a) and b == a[:-2])]
    caveats = []
    if any(b.startswith("a") and not HEAD_PORT.fullmatch(b) for _, b in pairs):
        caveats.append("The graph doesn't tell q, k and v apart, so an edge into a head counts for all three.")
    return with_edges(StatedCircuit(), _foreign_wiring(pairs, caveats))


def _arrows(graph: Any) -> Iterator[tuple[str, str]]:
    """Yield the names at both ends of each arrow, in subgraphs too."""

    def named(end: object) -> str:
        if not isinstance(end, str):
            raise InputError("An arrow joins a group of nodes. Give each edge an arrow of its own.")
        name = end.strip('"<>')
        if full := FULL_NAME.fullmatch(name):
            return _acdc_name(full[1], tuple(map(parse_index, full[2].split(","))))
        return name.partition("_[")[0]  # some versions of `show` add the index to the short name

    yield from ((named(edge.get_source()), named(edge.get_destination())) for edge in graph.get_edges())
    for part in graph.get_subgraphs():
        yield from _arrows(part)


def circuit_from_subgraph(data: Mapping[Any, Any]) -> StatedCircuit:
    """Read a mapping from (receiver's hook, its index, sender's hook, its index) to whether that link is present."""
    pairs = []
    cut_off = set()
    for key, present in data.items():
        if not isinstance(key, tuple) or len(key) != 4 or not isinstance(present, int):
            raise InputError(f"{shown(key)} isn't a link of ACDC's. Save the graph again with `save_subgraph`.")
        receiver = _acdc_name(*key[:2])
        sender = _acdc_name(*key[2:])
        inside = receiver == sender or receiver == sender.rpartition("_")[0]
        if inside and not present:
            cut_off.add(sender)  # whatever reaches this input goes no further
        elif present and not inside:
            pairs.append((sender, receiver))
    return with_edges(StatedCircuit(), _foreign_wiring([pair for pair in pairs if pair[1] not in cut_off]))


def _acdc_name(hook: Any, index: Any) -> str:
    """Return the short name that ACDC gives a hook at an index."""
    if hook in EMBEDDINGS:
        return EMBEDDINGS[hook]
    found = HOOK.fullmatch(str(hook))
    layer, point = found.groups() if found else ("", "")
    if point == "resid_post":
        return point
    if point in ("mlp_in", "mlp_out", "resid_mid"):
        return f"m{layer}"
    port = re.fullmatch(r"([qkv])(?:_input)?|result", point)
    if not port or not isinstance(index, tuple) or len(index) != 3:
        raise InputError(f"{shown(hook)} at {shown(index)} isn't a head, an MLP, an embedding or the last stream.")
    return f"a{layer}.{index[2]}" + (f"_{port[1]}" if port[1] else "")
