"""Circuits as files: in our own YAML, and as a graph in EAP-IG's JSON."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain, count
from types import MappingProxyType
from typing import Any

import numpy as np
import yaml

from circuiteval.circuits.circuit import Circuit
from circuiteval.circuits.components import ARROW, INPUT, LOGITS, Node, Positions
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.graph import Selection
from circuiteval.circuits.readers.graph_files import OWN_KEY
from circuiteval.circuits.sites import EDGES, HEADS, MLPS, NODES, node_universes
from circuiteval.files.limits import MAX_SCORES

UNNAMED = "unnamed"  # the counterfactual of another tool's graph. Where a task has several, the user must choose
Listing = Mapping[str, Positions]  # each member's name, and its positions
Roles = Mapping[str, Sequence[str]]
NONE: Mapping[str, Any] = MappingProxyType({})


def circuit_yaml(selection: Selection, about: Mapping[str, Any]) -> str:
    """Return the text of a circuit file that lists the members. `about` has its other keys."""
    graph = selection.graph
    return listing_yaml(graph.listing(selection), graph.universe, about)


def listing_yaml(
    listing: Listing,
    universe: str,
    about: Mapping[str, Any],
    roles: Roles = NONE,
    descriptions: Mapping[str, str] = NONE,
) -> str:
    """Return the text of a circuit file with these members and roles.

    Only a role can name positions. Where a member has one that its roles lack, a role such as `at END` gives it.
    """
    key = EDGES if universe == EDGES else NODES
    own = {role: names for role, names in roles.items() if not _only_places(role, names, listing)}
    written: dict[str, dict[str, Any]] = {}
    given: set[tuple[str, str | None]] = set()  # each member with the positions that a role gives it
    for role, names in own.items():
        for name_of_role, at, part in _by_shared_positions(role, names, listing):
            entry: dict[str, Any] = {"description": descriptions[role]} if role in descriptions else {}
            entry |= {"at": list(at)} if at else {}
            for name in part:
                entry.setdefault(EDGES if ARROW in name else NODES, []).append(name)
                given.update((name, position) for position in at or [None])
            written[_unused(name_of_role, written)] = entry
    for position in sorted({position for at in listing.values() for position in at}):
        if left := [name for name, at in listing.items() if position in at and (name, position) not in given]:
            written[_unused(f"at {position}", written)] = {"at": [position], key: left}
    everywhere = [name for name, at in listing.items() if not at and (name, None) not in given]
    members: dict[str, Any] = {"roles": written} if written else {}
    members |= {key: everywhere} if everywhere or not listing else {}
    fields = {**about, **_universe(universe), **members}
    short_first = dict(sorted(fields.items(), key=lambda field: (field[0] == "ranked_on", field[0] in members)))
    return yaml.safe_dump(short_first, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)


def _only_places(role: str, names: Sequence[str], listing: Listing) -> bool:
    """Tell whether a role is one like `at END`, which says no more than where its members stand."""
    return role.startswith("at ") and all(role.removeprefix("at ") in listing.get(name, ()) for name in names)


def _by_shared_positions(role: str, names: Sequence[str], listing: Listing) -> list[tuple[str, Positions, list[str]]]:
    """Return a role with the positions that all its members share. If they share none, split it by position."""
    places = [set(listing[name]) for name in names if listing.get(name)]
    if not places:
        return [(role, (), list(names))]
    # The nodes on a circuit's edges are no members, and take no positions.
    if (shared := set.intersection(*places)) and all(name in listing for name in names):
        return [(role, tuple(sorted(shared)), list(names))]
    parts: dict[Positions, list[str]] = {}
    for name in names:
        parts.setdefault(listing.get(name, ())[:1], []).append(name)
    return [(" at ".join([role, *at]), at, part) for at, part in parts.items()]


def _unused(name: str, taken: Mapping[str, object]) -> str:
    return next(each for each in chain([name], (f"{name} ({n})" for n in count(2))) if each not in taken)


def origin_keys(circuit: Circuit) -> dict[str, Any]:
    """Return the keys of a circuit file that say where a circuit was found, and how it is to be judged."""
    setup = {key: value for key, value in vars(circuit.setup).items() if value is not None}
    if circuit.from_other_tool:
        setup.setdefault("counterfactual", UNNAMED)
    keys = {"model": circuit.model, "task": circuit.task, "source": circuit.source, "setup": setup}
    return {key: value for key, value in (keys | {"ranked_on": sorted(circuit.ranked_on)}).items() if value}


def graph_json(selection: Selection, scores: np.ndarray, cfg: Mapping[str, Any], about: Mapping[str, Any]) -> str:
    """Return the text of an EAP-IG graph with the `MAX_SCORES` strongest components, and the selection marked as in."""
    graph = selection.graph
    listed = np.sort(np.argsort(-np.abs(scores), kind="stable")[:MAX_SCORES])
    scored = zip(scores[listed].tolist(), selection.mask[listed].tolist(), strict=True)
    entries = [{"score": score, "in_graph": mark} for score, mark in scored]
    edges = {}
    if isinstance(graph, EdgeGraph):
        sources = [_name(node) if node else INPUT for node in graph.sources]
        destinations = [_name(node, port) if node else LOGITS for node, port in graph.destinations]
        ends = zip(*(end.tolist() for end in graph.ends(listed)), entries, strict=True)
        edges = {f"{sources[source]}{ARROW}{destinations[destination]}": entry for source, destination, entry in ends}
        marks = graph.nodes_in(selection).mask.tolist()
        nodes = {_name(node): {"in_graph": mark} for node, mark in zip(graph.nodes, marks, strict=True)}
    else:
        nodes = {_name(graph.nodes[number]): entry for number, entry in zip(listed.tolist(), entries, strict=True)}
    nodes = {INPUT: {"in_graph": True}, **nodes, LOGITS: {"in_graph": True}}
    about = {**about, **_universe(graph.universe)}
    return json.dumps({OWN_KEY: about, "cfg": cfg, "nodes": nodes, "edges": edges}, allow_nan=False) + "\n"


def _universe(universe: str) -> dict[str, str]:
    """Return the key `universe`, where a file may choose one."""
    return {"universe": universe} if universe in node_universes() else {}


def _name(node: Node, port: str = "") -> str:
    """Return EAP-IG's name for a head or an MLP. Any other node keeps its own."""
    name = {HEADS: f"a{node.layer}.h{node.unit}", MLPS: f"m{node.layer}"}.get(node.kind, str(node))
    return f"{name}<{port}>" if port else name
