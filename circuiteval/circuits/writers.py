"""Circuits as files: in our own YAML, and as a graph in EAP-IG's JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from circuiteval.circuits.components import ARROW, INPUT, LOGITS, Node
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.readers.graph_files import OWN_KEY
from circuiteval.circuits.sites import HEADS, MLPS, node_universes


def circuit_yaml(selection: Selection, about: Mapping[str, Any]) -> str:
    """Return the text of a circuit file that lists the members. `about` has its other keys.

    Each position is a role, which lists the members that count there.
    """
    key = selection.graph.file_key
    listing = selection.graph.listing(selection)
    members: dict[str, Any] = {}
    if (everywhere := [name for name, at in listing.items() if not at]) or not listing:
        members[key] = everywhere
    if selection.at:
        members["roles"] = {
            f"at {position}": {"at": [position], key: [name for name, at in listing.items() if position in at]}
            for position in selection.position_names
        }
    fields = {**about, **_universe(selection), **members}
    short_first = dict(sorted(fields.items(), key=lambda field: (field[0] == "ranked_on", field[0] in members)))
    return yaml.safe_dump(short_first, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)


def graph_json(selection: Selection, scores: np.ndarray, cfg: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    """Return the text of an EAP-IG graph with a score for each component, and the selection marked as in."""
    graph = selection.graph
    entries = [{"score": s, "in_graph": mark} for s, mark in zip(scores.tolist(), selection.mask.tolist(), strict=True)]
    edges = {}
    if isinstance(graph, EdgeGraph):
        sources = [_name(node) if node else INPUT for node in graph.sources]
        destinations = [_name(node, port) if node else LOGITS for node, port in graph.destinations]
        ends = zip(*(end.tolist() for end in graph.ends(np.arange(len(graph)))), entries, strict=True)
        edges = {f"{sources[source]}{ARROW}{destinations[destination]}": entry for source, destination, entry in ends}
        entries = [{"in_graph": mark} for mark in graph.nodes_in(selection).mask.tolist()]
    nodes = dict(zip(map(_name, graph.nodes), entries, strict=True))
    nodes = {INPUT: {"in_graph": True}, **nodes, LOGITS: {"in_graph": True}}
    about = {**about, **_universe(selection)}
    return json.dumps({OWN_KEY: about, "cfg": cfg, "nodes": nodes, "edges": edges}, allow_nan=False) + "\n"


def _universe(selection: Selection) -> dict[str, str]:
    """Return the key `universe`, where a file may choose one."""
    universe = selection.graph.universe
    return {"universe": universe} if universe in node_universes() else {}


def _name(node: Node, port: str = "") -> str:
    """Return EAP-IG's name for a head or an MLP. Any other node keeps its own."""
    name = {HEADS: f"a{node.layer}.h{node.unit}", MLPS: f"m{node.layer}"}.get(node.kind, str(node))
    return f"{name}<{port}>" if port else name
