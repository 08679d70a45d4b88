"""Circuits from files, and from lists and mappings."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval.circuits import Circuit, Member, Node, Ranking, Setup, Wiring, known_universe, node_set
from circuiteval.circuits.readers.acdc import GRAPHVIZ, circuit_from_graphviz, circuit_from_subgraph, is_subgraph
from circuiteval.circuits.readers.bare_numbers import check_bare_numbers
from circuiteval.circuits.readers.builder import CircuitBuilder
from circuiteval.circuits.readers.edge_lists import (
    circuit_from_edge_pruning,
    edge_entries,
    is_edge_pruning,
    listed_wiring,
    scored_wiring,
    with_edges,
)
from circuiteval.circuits.readers.graph_circuit import circuit_from_graph
from circuiteval.circuits.readers.graph_files import OWN_KEY, graph_from_json, graph_from_pt, is_graph, load_tensors
from circuiteval.circuits.readers.lines import check_role, circuit_from_lines
from circuiteval.circuits.readers.score_maps import keys_for_scores
from circuiteval.circuits.readers.scores import Scored, listed_ranking, parse_scores
from circuiteval.circuits.readers.spelling import HOW, is_edge, is_stream_end, parse_edge, split_nodes
from circuiteval.circuits.readers.tables import Given, circuit_from_rows, names_a_table, position_list, table_header
from circuiteval.core import InputError, located, note, shown, unknown
from circuiteval.files.columns import NO_ALIASES, column_name, is_absent, named_fields
from circuiteval.files.csv_text import rows_below
from circuiteval.files.frames import frame_records
from circuiteval.files.json_text import check_nesting, parse_json_lines
from circuiteval.files.limits import MAX_YAML_CHARACTERS
from circuiteval.files.parquet import parquet_records
from circuiteval.files.reading import holds_json, read_bytes, read_text, suffix_of, unzipped_name
from circuiteval.files.records import PARQUET, WORKBOOK, Sought, numbered, sheet_of
from circuiteval.files.yaml_text import parse_yaml

TEXT_KEYS = ("model", "task", "source", "description", "convention")
# Any of these marks a circuit file. `universe` and `setup` don't, since a mapping of bare roles may have such names.
KEYS = (*TEXT_KEYS, "roles", "nodes", "at", "scores", "ranked_on")
ROLE_KEYS = ("nodes", "at", "description")
SETUP_KEYS = ("ablation", "counterfactual", "bos", "scoring", "seed")
SCORINGS = ("one_token", "first_difference")
YAML_NULLS = ("null", "Null", "NULL", "~")
TENSORS = (".pt", ".pth")
SHEETS = (".csv", ".tsv", *WORKBOOK)

Columns = Mapping[str, str | None] | None


def read_circuit(
    path: Path, helpful: str | None = None, encoding: str | None = None, columns: Columns = None
) -> Circuit:
    """Reads a circuit in any format. The other arguments are the `circuit` keys of the same names."""
    suffix, given = suffix_of(path), Given(unzipped_name(path).stem, helpful, columns or {})
    content: Any = read_bytes(path) if suffix in TENSORS + PARQUET + WORKBOOK else read_text(path, encoding)
    with located(path):
        if suffix in TENSORS:
            circuit = _from_tensors(load_tensors(content), given.name, helpful)
        elif suffix in PARQUET:
            circuit = circuit_from_rows(numbered(parquet_records(content)), given)
        elif suffix in WORKBOOK:
            # Any of these columns marks the sheet with the table.
            names = {name: "node" if key in ("head", "edge", "target") else key for name, key in given.aliases.items()}
            circuit = _from_table_or_lines(sheet_of(content, Sought("node", names))[1], suffix, given)
        else:
            circuit = _from_text(content, path, given)
        return _checked(circuit, given)


def circuit_from_data(data: object, name: str, helpful: str | None = None, columns: Columns = None) -> Circuit:
    """A list of nodes or of edges, a mapping of roles, or a mapping with the keys of a circuit file."""
    check_nesting(data)
    given = Given(name, helpful, columns or {})
    return _checked(_from_data(data, given), given)


def _checked(circuit: Circuit, given: Given) -> Circuit:
    if given.helpful and circuit.ranking is None and not (circuit.wiring and circuit.wiring.convention):
        raise InputError("circuit.helpful is the sign of a file's scores, and there are none. Leave it out.")
    if given.columns and not circuit.from_table:
        raise InputError("circuit.columns is for a table with a header, and this is none. Leave it out.")
    return circuit


def _from_tensors(data: Any, name: str, helpful: str | None) -> Circuit:
    if is_subgraph(data):
        return _from_other_tool(circuit_from_subgraph(data, name))
    return _from_other_tool(circuit_from_graph(graph_from_pt(data), name, helpful))


def _from_other_tool(circuit: Circuit) -> Circuit:
    """Marks a graph that states no set-up. The tools that write them all ablate with a counterfactual."""
    return replace(circuit, setup=Setup(ablation="counterfactual"), from_other_tool=True)


def _from_text(text: str, path: Path, given: Given) -> Circuit:
    suffix = suffix_of(path)
    if (suffix in (".gv", ".dot") and text.strip()) or GRAPHVIZ.match(text):
        return _from_other_tool(circuit_from_graphviz(text, given.name))
    if suffix not in (".yaml", ".yml") and holds_json(path, text):
        values = [value for _, value in parse_json_lines(text, decimals_as_text=True)]
        if len(values) > 1 and suffix == ".json":
            raise InputError("The file holds several JSON values. Put them all in one list.")
        return _from_data(values if len(values) > 1 else values[0], given)
    if (suffix in (".yaml", ".yml") or _has_yaml_keys(text[:MAX_YAML_CHARACTERS])) and not isinstance(
        data := parse_yaml(text), str
    ):
        return _from_data(data, given)
    return _from_table_or_lines(text, suffix, given)


def _from_table_or_lines(text: str, suffix: str, given: Given) -> Circuit:
    if header := table_header(text, given):
        return circuit_from_rows(rows_below(text, header, NO_ALIASES), given, from_sheet=True)
    return circuit_from_lines(text, given.name, from_sheet=suffix in SHEETS)


def _has_yaml_keys(text: str) -> bool:
    """In a text file, `edges:` alone may be a role."""
    edges = "|edges" if re.search(r"^[^#\n]*->", text, re.MULTILINE) else ""
    return bool(re.search(rf"^(model|roles|nodes|scores|at{edges}) *:", text, re.MULTILINE))


def _from_data(data: Any, given: Given) -> Circuit:
    name, helpful = given.name, given.helpful
    if is_graph(data):
        return _from_graph(data, name, helpful)
    if isinstance(data, Mapping) and (rows := _frame_rows(data, given)) is not None:
        return circuit_from_rows(numbered(rows), given)
    if isinstance(data, Mapping):
        if any(column_name(key, NO_ALIASES) in KEYS for key in data) or _lists_edges(data):
            return _from_mapping(named_fields(data, NO_ALIASES), name, helpful)
        if not data:
            raise InputError("The circuit is an empty mapping. For the empty circuit, write `nodes: []`.")
        return _from_mapping(keys_for_scores(data) or {"roles": data}, name, helpful)
    entries = _entries(data)
    if any(map(is_edge, entries)):
        if is_edge_pruning(entries):
            return _from_other_tool(circuit_from_edge_pruning(entries, name))
        return _from_mapping({"edges": entries}, name, helpful)
    if all(isinstance(entry, list | tuple) for entry in entries):
        check_bare_numbers([" ".join(map(str, entry)) for entry in entries])
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        return circuit_from_rows(numbered(entries), given)
    return _from_mapping({"nodes": entries}, name, helpful)


def _frame_rows(data: Mapping[Any, Any], given: Given) -> list[Any] | None:
    """The rows of a table in one of pandas' JSON forms. A circuit file or a mapping of roles has none."""
    first = next(iter(data.values()), None)
    by_row = isinstance(first, Mapping) and all(str(label).isdecimal() for label in data)
    by_column = isinstance(first, Mapping) and bool(first) and all(str(label).isdecimal() for label in first)
    is_own = any(column_name(key, NO_ALIASES) in KEYS for key in data)
    described = data.keys() - {"index"} in ({"columns", "data"}, {"schema", "data"})
    if by_row or by_column or described or (names_a_table(data, given) and not is_own):
        return frame_records(data, given.aliases)
    return None


def _from_graph(data: Mapping[str, Any], name: str, helpful: str | None) -> Circuit:
    about = data.get(OWN_KEY, {})
    if not isinstance(about, Mapping):
        raise InputError(f"`{OWN_KEY}` should be a mapping that describes the graph. Restore it, or remove it.")
    graph = replace(graph_from_json(data), convention=_text("convention", about.get("convention")))
    circuit = circuit_from_graph(graph, name, helpful)
    return _described(circuit, about) if OWN_KEY in data else _from_other_tool(circuit)


def _described(circuit: Circuit, data: Mapping[str, Any]) -> Circuit:
    """With what its file says of where it was found."""
    universe = known_universe(_text("universe", data.get("universe")) or "auto")
    model, task, source = (_text(key, data.get(key)) for key in ("model", "task", "source"))
    setup, ranked_on = _setup(data.get("setup", {})), _ranked_on(data)
    return replace(circuit, universe=universe, model=model, task=task, source=source, setup=setup, ranked_on=ranked_on)


def _setup(stated: object) -> Setup:
    with located("`setup`"):
        fields = named_fields(stated, NO_ALIASES)
        _check_keys(fields, SETUP_KEYS)
        # JSON has booleans and numbers, where YAML's scalars are all text here.
        texts = {key: _text(key, str(value) if isinstance(value, int) else value) for key, value in fields.items()}
        bos, scoring, seed = (texts.get(key) for key in ("bos", "scoring", "seed"))
        if bos and bos.lower() not in ("true", "false"):
            raise InputError(f"`bos` is {shown(bos)}. Write true or false.")
        if scoring and scoring not in SCORINGS:
            raise unknown("scoring", scoring[:40], SCORINGS)
        if seed and not (re.fullmatch("[0-9]{1,10}", seed) and int(seed) < 2**32):
            raise InputError(f"`seed` is {shown(seed)}. Give a whole number from 0 to {2**32 - 1}.")
    return Setup(
        ablation=texts.get("ablation"),
        counterfactual=texts.get("counterfactual"),
        bos=bos.lower() == "true" if bos else None,
        scoring=scoring,
        seed=int(seed) if seed else None,
    )


def _lists_edges(data: Mapping[Any, Any]) -> bool:
    """A mapping of bare roles may have one that is called `edges`, and holds nodes."""
    for key, value in data.items():
        if column_name(key, NO_ALIASES) == "edges" and isinstance(value, Collection):
            entries = [value] if isinstance(value, str) else value
            return any(map(is_edge, entries)) if len(value) else len(data) == 1
    return False


def _from_mapping(data: dict[str, Any], name: str, helpful: str | None) -> Circuit:
    _check_keys(data, (*KEYS, "universe", "edges", "setup"))
    if not data.keys() & {"roles", "nodes", "scores", "edges"}:
        raise InputError("The circuit has no `nodes`, `roles` or `edges`. Add, say, `nodes: [L9H9, M3]`.")
    texts = {key: _text(key, data.get(key)) for key in TEXT_KEYS}
    builder = CircuitBuilder()
    at = _positions(data.get("at"))
    if "nodes" in data:
        for entry in _entries(data["nodes"]):
            builder.add(entry, at=at)
    if "roles" in data:
        _add_roles(builder, data["roles"], at)
    ranking, wiring = None, _wiring(data, texts["convention"], helpful)
    only_ranks = not data.keys() & {"roles", "nodes", "edges"}
    if "scores" in data and not (wiring and wiring.scores is not None):
        ranking = _ranking(builder, data, texts["convention"], helpful)
        if only_ranks:
            for node in ranking.scores:
                builder.add(node, at=at)
    circuit = _described(replace(builder.circuit(name), ranking=ranking, only_ranks=only_ranks), data)
    if wiring is None:
        return circuit
    circuit = with_edges(circuit, wiring)
    return replace(circuit, sites=node_set(site if site.at else Member(site.node, at) for site in circuit.sites))


def _wiring(data: Mapping[str, Any], convention: str | None, helpful: str | None) -> Wiring | None:
    marked = [parse_edge(entry) for entry in edge_entries(data.get("edges", []))]
    if isinstance(scores := data.get("scores"), Mapping) and any(map(is_edge, scores)):
        return scored_wiring(marked, _by_member(scores, parse_edge), helpful, convention)
    return listed_wiring(marked) if "edges" in data else None


def _add_roles(builder: CircuitBuilder, roles: object, default_at: tuple[str, ...]) -> None:
    if not isinstance(roles, Mapping):
        raise InputError("`roles` should map each role's name to its nodes, like `mover: [L9H9]`.")
    for key, value in roles.items():
        role, at = str(key).strip(), default_at
        check_role(role, value)
        with located(f"Role {shown(role)}"):
            if isinstance(value, Mapping):
                fields = named_fields(value, NO_ALIASES)
                _check_keys(fields, ROLE_KEYS)
                value = fields.get("nodes")
                at = _positions(fields["at"]) if "at" in fields else default_at
            for entry in _entries(value):
                builder.add(entry, role, at)


def _ranking(builder: CircuitBuilder, data: Mapping[str, Any], convention: str | None, helpful: str | None) -> Ranking:
    if not isinstance(data["scores"], Mapping) or all(map(is_stream_end, data["scores"])):
        raise InputError("`scores` should map nodes to numbers, like `L9H9: 1.2`.")
    of_nodes = {key: score for key, score in data["scores"].items() if not is_stream_end(key)}
    return listed_ranking(parse_scores(_by_member(of_nodes, builder.node)), helpful, convention)


def _by_member(scores: Mapping[Any, object], parse: Callable[[object], Scored]) -> dict[Scored, object]:
    typed: dict[Scored, object] = {}
    for key, score in scores.items():
        if (member := parse(key)) in typed:
            raise InputError(f"`scores` names {member} twice. Keep one.")
        typed[member] = score
    return typed


def _ranked_on(data: Mapping[str, Any]) -> frozenset[str]:
    ranked_on = data.get("ranked_on", [])
    if isinstance(ranked_on, list | tuple) and all(isinstance(mark, str) for mark in ranked_on):
        return frozenset(ranked_on)
    if "scores" in data:
        raise InputError("`ranked_on` should be a list of prompt fingerprints. Restore it, or remove it.")
    # A released format takes any value here in a file with no scores.
    note("The circuit's `ranked_on` isn't a list of prompt fingerprints, so it wasn't read.")
    return frozenset()


def _entries(value: Any) -> list[Any]:
    """The entries of a list of nodes, each still to be parsed."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Node):
        return [value]
    if isinstance(value, str) and (entries := split_nodes(value)):
        return entries
    if is_absent(value) or isinstance(value, str):
        raise InputError("There are no nodes. List some, or write `nodes: []` for the empty circuit.")
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(f"Expected a list of nodes, but found {shown(value)}. {HOW}")
    joined: list[Any] = []
    for entry in value:
        # YAML cuts `[(9, 9)]` at the comma.
        if joined and isinstance(joined[-1], str) and re.fullmatch(r"\(\s*\d+", joined[-1]):
            joined[-1] += f", {entry}"
        else:
            joined.append(entry)
    return joined


def _positions(value: object) -> tuple[str, ...]:
    return () if isinstance(value, str) and value in YAML_NULLS else position_list(value)


def _text(key: str, value: object) -> str | None:
    if is_absent(value):
        return None
    if not isinstance(value, str):
        raise InputError(f"`{key}` should be text, but is {shown(value)}. Put it in quotes.")
    return None if value in YAML_NULLS else value.strip() or None


def _check_keys(data: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in data:
        if key not in known:
            raise unknown("circuit key", key[:40], known)
