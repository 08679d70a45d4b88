"""Our own circuit file: a mapping with `nodes`, `roles`, `edges` or `scores`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.edges import Wiring
from circuiteval.circuits.nodes import Member, Positions, node_set
from circuiteval.circuits.rankings import NodeRanking
from circuiteval.circuits.readers.builder import CircuitBuilder
from circuiteval.circuits.readers.edge_lists import listed_wiring, scored_wiring, with_edges
from circuiteval.circuits.readers.options import ReadOptions
from circuiteval.circuits.readers.origin import YAML_NULLS, check_keys, text_under, with_origin
from circuiteval.circuits.readers.scores import Component, listed_ranking, parse_scores
from circuiteval.circuits.readers.spelling import (
    check_role,
    edge_entries,
    is_edge,
    is_stream_end,
    node_entries,
    parse_edge,
    parse_positions,
)
from circuiteval.core import InputError, located, shown
from circuiteval.files.columns import NO_ALIASES, column_name, named_fields

TEXT_KEYS = ("model", "task", "source", "description", "convention")
# Any of these marks a circuit file. The other keys don't, since a mapping of bare roles may have such names.
MARKING_KEYS = (*TEXT_KEYS, "roles", "nodes", "at", "scores", "ranked_on")
OTHER_KEYS = ("universe", "edges", "setup")
ROLE_KEYS = ("nodes", "at", "description")


def has_own_key(names: Iterable[object]) -> bool:
    return any(column_name(name, NO_ALIASES) in MARKING_KEYS for name in names)


def circuit_from_keys(keys: Mapping[str, Any], options: ReadOptions) -> StatedCircuit:
    check_keys(keys, MARKING_KEYS + OTHER_KEYS)
    only_ranks = not keys.keys() & {"roles", "nodes", "edges"}
    if only_ranks and "scores" not in keys:
        raise InputError("The circuit has no `nodes`, `roles` or `edges`. Add, say, `nodes: [L9H9, M3]`.")
    convention = {key: text_under(keys, key) for key in TEXT_KEYS}["convention"]
    builder = CircuitBuilder()
    at = _positions(keys.get("at"))
    if "nodes" in keys:
        for entry in node_entries(keys["nodes"]):
            builder.add(entry, at=at)
    if "roles" in keys:
        _add_roles(builder, keys["roles"], at)
    wiring = _wiring(keys, convention, options.helpful)
    ranking = None
    if "scores" in keys and not (wiring and wiring.scores is not None):
        ranking = _ranking(builder, keys["scores"], convention, options.helpful)
        if only_ranks:
            for node in ranking.scores:
                builder.add(node, at=at)
    circuit = with_origin(replace(builder.circuit(options.name), ranking=ranking, only_ranks=only_ranks), keys)
    if wiring is None:
        return circuit
    circuit = with_edges(circuit, wiring)
    return replace(circuit, members=node_set(Member(node, own or at) for node, own in circuit.members))


def _wiring(keys: Mapping[str, Any], convention: str | None, helpful: str | None) -> Wiring | None:
    marked = [parse_edge(entry) for entry in edge_entries(keys.get("edges", []))]
    if isinstance(scores := keys.get("scores"), Mapping) and any(map(is_edge, scores)):
        return scored_wiring(marked, _by_component(scores, parse_edge), helpful, convention)
    return listed_wiring(marked) if "edges" in keys else None


def _add_roles(builder: CircuitBuilder, roles: object, default_at: Positions) -> None:
    if not isinstance(roles, Mapping):
        raise InputError("`roles` should map each role's name to its nodes, like `mover: [L9H9]`.")
    for key, value in roles.items():
        role = str(key).strip()
        check_role(role, value)
        with located(f"Role {shown(role)}"):
            fields = named_fields(value, NO_ALIASES) if isinstance(value, Mapping) else {"nodes": value}
            check_keys(fields, ROLE_KEYS)
            at = _positions(fields["at"]) if "at" in fields else default_at
            for entry in node_entries(fields.get("nodes")):
                builder.add(entry, role, at)


def _ranking(builder: CircuitBuilder, scores: object, convention: str | None, helpful: str | None) -> NodeRanking:
    if not isinstance(scores, Mapping) or all(map(is_stream_end, scores)):
        raise InputError("`scores` should map nodes to numbers, like `L9H9: 1.2`.")
    of_nodes = {key: score for key, score in scores.items() if not is_stream_end(key)}
    return listed_ranking(parse_scores(_by_component(of_nodes, builder.node)), helpful, convention)


def _by_component(scores: Mapping[Any, object], parse: Callable[[object], Component]) -> dict[Component, object]:
    """Parse the keys of `scores`, and refuse two spellings of one component."""
    parsed: dict[Component, object] = {}
    for key, score in scores.items():
        if (component := parse(key)) in parsed:
            raise InputError(f"`scores` names {component} twice. Keep one.")
        parsed[component] = score
    return parsed


def _positions(value: object) -> Positions:
    return () if isinstance(value, str) and value in YAML_NULLS else parse_positions(value)
