"""ACDC's two outputs: the Graphviz file of `show`, and the `.pth` of `save_subgraph`.

ACDC also links the stages inside a node, such as a head's q to its output. Those aren't edges.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.readers.builder import ReadOptions
from circuiteval.circuits.readers.edge_lists import foreign_wiring, with_edges
from circuiteval.circuits.readers.spelling import POSITIONS, parse_index
from circuiteval.core import InputError, shown
from circuiteval.files.limits import MAX_GRAPHVIZ_CHARACTERS, MEGABYTE

GRAPHVIZ = re.compile(r"\s*+(strict\s+)?digraph\b[^{]*\{", re.IGNORECASE)
HEAD_PORT = re.compile(r"a[0-9]+\.[0-9]+_[qkv]")
HOOK = re.compile(r"blocks\.([0-9]+)\.(?:attn\.)?hook_(\w+)")
FULL_NAME = re.compile(r"(.*hook_\w+)\[(.*)\]")  # such as blocks.1.attn.hook_result[:, :, 2]
EMBEDDINGS = {"hook_embed": "input", "hook_pos_embed": POSITIONS, "blocks.0.hook_resid_pre": "input"}


def circuit_from_graphviz(text: str, options: ReadOptions) -> StatedCircuit:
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
    return with_edges(StatedCircuit(name=options.name), foreign_wiring(pairs, caveats))


def _arrows(graph: Any) -> Iterator[tuple[str, str]]:
    """Yield the names at both ends of each arrow, in subgraphs too."""

    def named(end: object) -> str:
        if not isinstance(end, str):
            raise InputError("An arrow joins a group of nodes. Give each edge an arrow of its own.")
        name = end.strip('"<>')
        if full := FULL_NAME.fullmatch(name):
            return _named(full[1], tuple(map(parse_index, full[2].split(","))))
        return name.partition("_[")[0]  # some versions of `show` add the index to the short name

    yield from ((named(edge.get_source()), named(edge.get_destination())) for edge in graph.get_edges())
    for part in graph.get_subgraphs():
        yield from _arrows(part)


def is_subgraph(data: object) -> bool:
    return isinstance(data, Mapping) and any(isinstance(key, tuple) for key in data)


def circuit_from_subgraph(data: Mapping[Any, Any], options: ReadOptions) -> StatedCircuit:
    """Read a mapping from (receiver's hook, its index, sender's hook, its index) to whether that link is present."""
    pairs = []
    cut_off = set()
    for key, present in data.items():
        if not isinstance(key, tuple) or len(key) != 4 or not isinstance(present, int):
            raise InputError(f"{shown(key)} isn't a link of ACDC's. Save the graph again with `save_subgraph`.")
        receiver = _named(*key[:2])
        sender = _named(*key[2:])
        inside = receiver == sender or receiver == sender.rpartition("_")[0]
        if inside and not present:
            cut_off.add(sender)  # whatever reaches this input goes no further
        elif present and not inside:
            pairs.append((sender, receiver))
    return with_edges(
        StatedCircuit(name=options.name), foreign_wiring([pair for pair in pairs if pair[1] not in cut_off])
    )


def _named(hook: Any, index: Any) -> str:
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
