"""Circuits from files, lists and mappings. The format is decided here, once, and one reader takes it from there."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval.circuits.circuit import StatedCircuit, StatedSetup
from circuiteval.circuits.readers import edge_lists, graph_files
from circuiteval.circuits.readers.lines import check_bare_numbers, circuit_from_lines
from circuiteval.circuits.readers.own_format import circuit_from_keys, has_own_key, keys_for_scores
from circuiteval.circuits.readers.spelling import is_edge, node_entries
from circuiteval.circuits.readers.tables import ReadOptions, circuit_from_rows, names_a_table, table_header
from circuiteval.core import InputError, located
from circuiteval.files.columns import NO_ALIASES, column_name, named_fields
from circuiteval.files.csv_text import rows_below
from circuiteval.files.frames import frame_records
from circuiteval.files.json_text import check_nesting, parse_json_lines
from circuiteval.files.limits import MAX_YAML_CHARACTERS
from circuiteval.files.parquet import parquet_records
from circuiteval.files.reading import holds_json, read_bytes, read_text, suffix_of, unzipped_name
from circuiteval.files.records import PARQUET, WORKBOOK, TableSpec, numbered, sheet_of
from circuiteval.files.yaml_text import parse_yaml

TENSORS = (".pt", ".pth")
YAML = (".yaml", ".yml")
SHEETS = (".csv", ".tsv", *WORKBOOK)
Columns = Mapping[str, str | None] | None


def read_circuit(
    path: Path, helpful: str | None = None, encoding: str | None = None, columns: Columns = None
) -> StatedCircuit:
    """Read a circuit in any format. The other arguments are the `circuit` keys of the same names."""
    options = ReadOptions(helpful, columns or {})
    name = unzipped_name(path).stem
    suffix = suffix_of(path)
    content = read_bytes(path) if suffix in TENSORS + PARQUET + WORKBOOK else read_text(path, encoding)
    with located(path):
        if isinstance(content, bytes):
            return _checked(_from_bytes(content, suffix, options), name, options)
        return _checked(_from_text(content, path, options), name, options)


def circuit_from_data(data: object, name: str, helpful: str | None = None, columns: Columns = None) -> StatedCircuit:
    """Read a list of nodes or of edges, a mapping of roles, or a mapping with the keys of a circuit file."""
    check_nesting(data)
    options = ReadOptions(helpful, columns or {})
    return _checked(_from_value(data, options), name, options)


def _checked(circuit: StatedCircuit, name: str, options: ReadOptions) -> StatedCircuit:
    """Return the circuit under its name, or refuse options that its format has no use for."""
    if options.helpful and circuit.ranking is None and not (circuit.wiring and circuit.wiring.convention):
        raise InputError("circuit.helpful is the sign of a file's scores, and there are none. Leave it out.")
    if options.columns and not circuit.from_table:
        raise InputError("circuit.columns is for a table with a header, and this is none. Leave it out.")
    return replace(circuit, name=name)


def _foreign(circuit: StatedCircuit) -> StatedCircuit:
    """Mark another tool's graph. It states no set-up, and all of these tools ablate with a counterfactual."""
    return replace(circuit, setup=StatedSetup(ablation="counterfactual"), from_other_tool=True)


def _from_bytes(content: bytes, suffix: str, options: ReadOptions) -> StatedCircuit:
    if suffix in TENSORS:
        data = graph_files.load_tensors(content)
        if isinstance(data, Mapping) and any(isinstance(key, tuple) for key in data):
            return _foreign(edge_lists.circuit_from_subgraph(data))
        return _foreign(graph_files.circuit_from_graph_tensors(data, options.helpful))
    if suffix in PARQUET:
        return circuit_from_rows(numbered(parquet_records(content)), options)
    # Any of these columns marks the sheet with the table.
    names = {
        name: "node" if key in ("head", "neuron", "feature", "edge", "target") else key
        for name, key in options.aliases.items()
    }
    _, text = sheet_of(content, TableSpec("node", names))
    return _from_plain_text(text, suffix, options)


def _from_text(text: str, path: Path, options: ReadOptions) -> StatedCircuit:
    suffix = suffix_of(path)
    if (suffix in (".gv", ".dot") and text.strip()) or edge_lists.GRAPHVIZ.match(text):
        return _foreign(edge_lists.circuit_from_graphviz(text))
    if suffix not in YAML and holds_json(path, text):
        values = [value for _, value in parse_json_lines(text, decimals_as_text=True)]
        if len(values) > 1 and suffix == ".json":
            raise InputError("The file holds several JSON values. Put them all in one list.")
        return _from_value(values if len(values) > 1 else values[0], options)
    if (suffix in YAML or _has_yaml_keys(text[:MAX_YAML_CHARACTERS])) and not isinstance(data := parse_yaml(text), str):
        return _from_value(data, options)
    return _from_plain_text(text, suffix, options)


def _from_plain_text(text: str, suffix: str, options: ReadOptions) -> StatedCircuit:
    if header := table_header(text, options):
        return circuit_from_rows(rows_below(text, header, NO_ALIASES), options, from_sheet=True)
    return circuit_from_lines(text, from_sheet=suffix in SHEETS)


def _has_yaml_keys(text: str) -> bool:
    """Tell whether a line begins with a key of a circuit file. Where no edge follows, `edges:` may be a role."""
    edges = "|edges" if re.search(r"^[^#\n]*->", text, re.MULTILINE) else ""
    return bool(re.search(rf"^(model|roles|nodes|scores|at{edges}) *:", text, re.MULTILINE))


def _from_value(data: Any, options: ReadOptions) -> StatedCircuit:
    if isinstance(data, Mapping):
        return _from_mapping(data, options)
    entries = node_entries(data)
    if any(map(is_edge, entries)):
        if edge_lists.is_edge_pruning(entries):
            return _foreign(edge_lists.circuit_from_edge_pruning(entries))
        return circuit_from_keys({"edges": entries}, options.helpful)
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        return circuit_from_rows(numbered(entries), options)
    if all(isinstance(entry, list | tuple) for entry in entries):
        check_bare_numbers([" ".join(map(str, entry)) for entry in entries])
    return circuit_from_keys({"nodes": entries}, options.helpful)


def _from_mapping(data: Mapping[Any, Any], options: ReadOptions) -> StatedCircuit:
    if "cfg" in data:
        circuit = graph_files.circuit_from_graph_json(data, options.helpful)
        return circuit if graph_files.OWN_KEY in data else _foreign(circuit)
    if _may_be_frame(data, options) and (records := frame_records(data, options.aliases)) is not None:
        return circuit_from_rows(numbered(records), options)
    if has_own_key(data) or _lists_edges(data):
        return circuit_from_keys(named_fields(data, NO_ALIASES), options.helpful)
    if not data:
        raise InputError("The circuit is an empty mapping. For the empty circuit, write `nodes: []`.")
    return circuit_from_keys(keys_for_scores(data) or {"roles": data}, options.helpful)


def _may_be_frame(data: Mapping[Any, Any], options: ReadOptions) -> bool:
    """Tell whether it looks like one of pandas' JSON forms, and not like a circuit file or a mapping of roles."""
    first = next(iter(data.values()), None)
    by_row = isinstance(first, Mapping) and all(str(label).isdecimal() for label in data)
    by_column = isinstance(first, Mapping) and bool(first) and all(str(label).isdecimal() for label in first)
    has_schema = data.keys() - {"index"} in ({"columns", "data"}, {"schema", "data"})
    return by_row or by_column or has_schema or (names_a_table(data, options) and not has_own_key(data))


def _lists_edges(data: Mapping[Any, Any]) -> bool:
    """Tell whether its key `edges` holds edges. In a mapping of bare roles it may be a role, and hold nodes."""
    for key, value in data.items():
        if column_name(key, NO_ALIASES) == "edges" and isinstance(value, Collection):
            entries = [value] if isinstance(value, str) else value
            return any(map(is_edge, entries)) if len(value) else len(data) == 1
    return False
