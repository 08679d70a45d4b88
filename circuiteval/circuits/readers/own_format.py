"""Our own circuit file: a mapping with `nodes`, `roles`, `edges` or `scores`, and keys that say where it was found."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from decimal import Decimal
from statistics import mean
from typing import Any

from circuiteval.circuits.circuit import StatedCircuit, StatedSetup
from circuiteval.circuits.components import Positions
from circuiteval.circuits.readers import spelling
from circuiteval.circuits.readers.builder import NUMBER, CircuitBuilder, Component, ListedEdge, listed_ranking
from circuiteval.circuits.readers.edge_lists import listed_wiring, scored_wiring, with_edges
from circuiteval.circuits.sites import known_universe, one_of
from circuiteval.core import InputError, located, shown
from circuiteval.files.columns import NO_ALIASES, column_name, is_absent, named_fields

TEXT_KEYS = ("model", "task", "source", "description", "convention")
# Any of these marks a circuit file. The other keys don't, since a mapping of bare roles may have such names.
MARKING_KEYS = (*TEXT_KEYS, "roles", "nodes", "at", "scores", "ranked_on")
OTHER_KEYS = ("universe", "edges", "setup")
ROLE_KEYS = ("nodes", "edges", "at", "description")
SCORINGS = ("one_token", "whole", "first_token")
YAML_NULLS = ("null", "Null", "NULL", "~")
# A file that has `ranked_on` and no `setup` names its ablation in the sentence under `source` or `convention`.
ABLATION_IN_WORDS = re.compile(r"\b(?:with|under) (\w+) ablation\b")
LAYER_AND_HEAD = re.compile(rf"\A{spelling.INDEX}[-_]{spelling.INDEX}\Z")  # as Retrieval_Head names a head


def has_own_key(names: Iterable[object]) -> bool:
    return any(column_name(name, NO_ALIASES) in MARKING_KEYS for name in names)


def circuit_from_keys(keys: Mapping[str, Any], helpful: str | None) -> StatedCircuit:
    for key in keys:
        one_of("circuit key", key, MARKING_KEYS + OTHER_KEYS)
    only_ranks = not keys.keys() & {"roles", "nodes", "edges"}
    if only_ranks and "scores" not in keys:
        raise InputError("The circuit has no `nodes`, `roles` or `edges`. Add, say, `nodes: [L9H9, M3]`.")
    convention = {key: text_under(keys, key) for key in TEXT_KEYS}["convention"]
    builder = CircuitBuilder()
    at = _positions(keys.get("at"))
    _add_members(builder, keys, "", at)
    if "roles" in keys:
        _add_roles(builder, keys["roles"], at)
    scores = keys.get("scores")
    wiring = None
    ranking = None
    if isinstance(scores, Mapping) and any(map(spelling.is_edge, scores)):
        of_edges = _by_component(scores, spelling.parse_edge)
        wiring = scored_wiring(builder.edges, of_edges, dict.fromkeys(of_edges if at else (), at), helpful, convention)
    elif "scores" in keys:
        if not isinstance(scores, Mapping) or all(map(spelling.is_stream_end, scores)):
            raise InputError("`scores` should map nodes to numbers, like `L9H9: 1.2`.")
        of_nodes = {key: score for key, score in scores.items() if not spelling.is_stream_end(key)}
        ranking = listed_ranking(_by_component(of_nodes, builder.node), helpful, convention)
        if only_ranks:
            for node in ranking.scores:
                builder.add(node, at=at)
    circuit = with_origin(replace(builder.circuit(), ranking=ranking, only_ranks=only_ranks), keys)
    if wiring is None and "edges" not in keys and not builder.edges:
        return circuit
    return with_edges(circuit, wiring or listed_wiring(builder.edges))


def _add_members(builder: CircuitBuilder, fields: Mapping[str, Any], role: str, at: Positions) -> None:
    for entry in spelling.node_entries(fields.get("nodes", [])):
        builder.add(entry, role, at)
    for entry in spelling.edge_entries(fields.get("edges", [])):
        builder.edges.append(ListedEdge(spelling.parse_edge(entry), at, role))


def _add_roles(builder: CircuitBuilder, roles: object, default_at: Positions) -> None:
    if not isinstance(roles, Mapping):
        raise InputError("`roles` should map each role's name to its nodes, like `mover: [L9H9]`.")
    for key, value in roles.items():
        role = str(key).strip()
        spelling.check_role(role, value)
        with located(f"Role {shown(role)}"):
            fields = named_fields(value, NO_ALIASES) if isinstance(value, Mapping) else {"nodes": value}
            for name in fields:
                one_of("circuit key", name, ROLE_KEYS)
            at = _positions(fields["at"]) if "at" in fields else default_at
            if not fields.keys() & {"nodes", "edges"}:
                raise InputError("There are no nodes. List some under `nodes`, or edges under `edges`.")
            _add_members(builder, fields, role, at)


def _by_component(scores: Mapping[Any, object], parse: Callable[[object], Component]) -> dict[Component, object]:
    """Parse the keys of `scores`, and refuse two spellings of one component."""
    parsed: dict[Component, object] = {}
    for key, score in scores.items():
        if (component := parse(key)) in parsed:
            raise InputError(f"`scores` names {component} twice. Keep one.")
        parsed[component] = score
    return parsed


def _positions(value: object) -> Positions:
    return () if isinstance(value, str) and value in YAML_NULLS else spelling.parse_positions(value)


def with_origin(circuit: StatedCircuit, keys: Mapping[str, Any]) -> StatedCircuit:
    """Return the circuit with its universe, model, task, source, set-up and ranking prompts."""
    universe = known_universe(text_under(keys, "universe") or "auto")
    model, task, source = (text_under(keys, key) for key in ("model", "task", "source"))
    with located("`setup`"):
        setup = _setup(named_fields(keys.get("setup", {}), NO_ALIASES))
    listed = keys.get("ranked_on", [])
    if not isinstance(listed, list | tuple) or not all(isinstance(fingerprint, str) for fingerprint in listed):
        raise InputError("`ranked_on` should be a list of prompt fingerprints. Restore it, or remove it.")
    ranked_on = frozenset(listed)
    in_words = ABLATION_IN_WORDS.search(source or text_under(keys, "convention") or "")
    if in_words and ranked_on and not setup.ablation:
        setup = replace(setup, ablation=in_words[1])
    return replace(circuit, universe=universe, model=model, task=task, source=source, setup=setup, ranked_on=ranked_on)


def text_under(keys: Mapping[str, Any], key: str) -> str | None:
    """Return the text that a key holds, or None if it is missing, empty or null."""
    if is_absent(value := keys.get(key)):
        return None
    if not isinstance(value, str):
        raise InputError(f"`{key}` should be text, but is {shown(value)}. Put it in quotes.")
    return None if value in YAML_NULLS else value.strip() or None


def _setup(stated: Mapping[str, Any]) -> StatedSetup:
    for key in stated:
        one_of("circuit key", key, [each.name for each in fields(StatedSetup)])
    # JSON has booleans and numbers, where YAML's scalars are all read as text.
    texts = {key: str(value) if isinstance(value, int) else value for key, value in stated.items()}
    bos, scoring, seed = (text_under(texts, key) for key in ("bos", "scoring", "seed"))
    if bos and bos.lower() not in ("true", "false"):
        raise InputError(f"`bos` is {shown(bos)}. Write true or false.")
    if scoring:
        one_of("scoring", scoring, SCORINGS)
    if seed and not (re.fullmatch("[0-9]{1,10}", seed) and int(seed) < 2**32):
        raise InputError(f"`seed` is {shown(seed)}. Give a whole number from 0 to {2**32 - 1}.")
    ablation, counterfactual = (text_under(texts, key) for key in ("ablation", "counterfactual"))
    adds_bos = bos.lower() == "true" if bos else None
    return StatedSetup(ablation, counterfactual, adds_bos, scoring, int(seed) if seed else None)


def keys_for_scores(data: Mapping[Any, Any]) -> dict[str, Any] | None:
    """Return the keys of a circuit file that say the same, or None if the mapping holds neither scores nor marks."""
    if all(map(spelling.is_edge, data)):
        members = "edges"
        named = dict(data)
    else:
        members = "nodes"
        named = {LAYER_AND_HEAD.sub(r"L\1H\2", str(key)): value for key, value in data.items()}
        if len(named) < len(data) or not all(spelling.is_stream_end(key) or spelling.match_node(key) for key in named):
            return None
    if None not in map(spelling.as_flag, named.values()):
        return {members: [key for key, value in named.items() if spelling.as_flag(value)]}
    scores = {key: _mean(value) for key, value in named.items()}
    if members == "edges":
        return {"edges": list(scores), "scores": scores}
    return {"scores": scores} if all(map(_is_number, scores.values())) else None


def _mean(value: object) -> object:
    """Average a list of scores, such as one for each prompt. Return anything else as it is."""
    if isinstance(value, list) and value and all(map(_is_number, value)):
        return float(mean(Decimal(str(each)) for each in value))
    return value


def _is_number(value: object) -> bool:
    return bool(NUMBER.fullmatch(str(value)))
