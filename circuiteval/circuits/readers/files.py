"""Circuits from files, lists and mappings. The format is decided here, once, and one reader takes it from there."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from circuiteval.circuits.circuit import StatedCircuit, StatedSetup
from circuiteval.circuits.readers.acdc import GRAPHVIZ, circuit_from_graphviz, circuit_from_subgraph, is_subgraph
from circuiteval.circuits.readers.builder import ReadOptions
from circuiteval.circuits.readers.edge_lists import circuit_from_edge_pruning, is_edge_pruning
from circuiteval.circuits.readers.graph_files import (
    OWN_KEY,
    circuit_from_graph_json,
    circuit_from_graph_tensors,
    load_tensors,
)
from circuiteval.circuits.readers.lines import check_bare_numbers, circuit_from_lines
from circuiteval.circuits.readers.own_format import circuit_from_keys, has_own_key, keys_for_scores
from circuiteval.circuits.readers.spelling import is_edge, node_entries
from circuiteval.circuits.readers.tables import circuit_from_rows, names_a_table, table_header
from circuiteval.core import InputError, located
from circuiteval.files.columns import NO_ALIASES, Row, column_name, named_fields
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


class Reader(NamedTuple):
    """The reader of one format, bound to the content that it is to read."""

    parse: Callable[[ReadOptions], StatedCircuit]
    is_table: bool = False
    is_other_tools: bool = False  # whether it is a graph that states no set-up

    def read(self, options: ReadOptions) -> StatedCircuit:
        """Read the circuit, and refuse options that its format has no use for."""
        circuit = self.parse(options)
        if options.helpful and circuit.ranking is None and not (circuit.wiring and circuit.wiring.convention):
            raise InputError("circuit.helpful is the sign of a file's scores, and there are none. Leave it out.")
        if options.columns and not self.is_table:
            raise InputError("circuit.columns is for a table with a header, and this is none. Leave it out.")
        if self.is_other_tools:  # all of which ablate with a counterfactual
            return replace(circuit, setup=StatedSetup(ablation="counterfactual"), from_other_tool=True)
        return circuit


def read_circuit(
    path: Path, helpful: str | None = None, encoding: str | None = None, columns: Columns = None
) -> StatedCircuit:
    """Read a circuit in any format. The other arguments are the `circuit` keys of the same names."""
    options = ReadOptions(unzipped_name(path).stem, helpful, columns or {})
    suffix = suffix_of(path)
    content = read_bytes(path) if suffix in TENSORS + PARQUET + WORKBOOK else read_text(path, encoding)
    with located(path):
        if isinstance(content, bytes):
            return _reader_of_bytes(content, suffix, options).read(options)
        return _reader_of_text(content, path, options).read(options)


def circuit_from_data(data: object, name: str, helpful: str | None = None, columns: Columns = None) -> StatedCircuit:
    """Read a list of nodes or of edges, a mapping of roles, or a mapping with the keys of a circuit file."""
    check_nesting(data)
    options = ReadOptions(name, helpful, columns or {})
    return _reader_of_value(data, options).read(options)


def _reader_of_bytes(content: bytes, suffix: str, options: ReadOptions) -> Reader:
    if suffix in TENSORS:
        data = load_tensors(content)
        parse = circuit_from_subgraph if is_subgraph(data) else circuit_from_graph_tensors
        return Reader(partial(parse, data), is_other_tools=True)
    if suffix in PARQUET:
        return _reader_of_rows(numbered(parquet_records(content)))
    # Any of these columns marks the sheet with the table.
    names = {name: "node" if key in ("head", "edge", "target") else key for name, key in options.aliases.items()}
    _, text = sheet_of(content, TableSpec("node", names))
    return _reader_of_plain_text(text, suffix, options)


def _reader_of_text(text: str, path: Path, options: ReadOptions) -> Reader:
    suffix = suffix_of(path)
    if (suffix in (".gv", ".dot") and text.strip()) or GRAPHVIZ.match(text):
        return Reader(partial(circuit_from_graphviz, text), is_other_tools=True)
    if suffix not in YAML and holds_json(path, text):
        values = [value for _, value in parse_json_lines(text, decimals_as_text=True)]
        if len(values) > 1 and suffix == ".json":
            raise InputError("The file holds several JSON values. Put them all in one list.")
        return _reader_of_value(values if len(values) > 1 else values[0], options)
    if suffix in YAML or _has_yaml_keys(text[:MAX_YAML_CHARACTERS]):
        data = parse_yaml(text)
        if not isinstance(data, str):
            return _reader_of_value(data, options)
    return _reader_of_plain_text(text, suffix, options)


def _reader_of_plain_text(text: str, suffix: str, options: ReadOptions) -> Reader:
    if header := table_header(text, options):
        return _reader_of_rows(rows_below(text, header, NO_ALIASES), from_sheet=True)
    return Reader(partial(circuit_from_lines, text, from_sheet=suffix in SHEETS))


def _has_yaml_keys(text: str) -> bool:
    """Tell whether a line begins with a key of a circuit file. Where no edge follows, `edges:` may be a role."""
    edges = "|edges" if re.search(r"^[^#\n]*->", text, re.MULTILINE) else ""
    return bool(re.search(rf"^(model|roles|nodes|scores|at{edges}) *:", text, re.MULTILINE))


def _reader_of_value(data: Any, options: ReadOptions) -> Reader:
    """Decide the format of a list or a mapping, and return its reader."""
    return _reader_of_mapping(data, options) if isinstance(data, Mapping) else _reader_of_list(node_entries(data))


def _reader_of_rows(rows: Sequence[Row], from_sheet: bool = False) -> Reader:
    return Reader(partial(circuit_from_rows, rows, from_sheet=from_sheet), is_table=True)


def _reader_of_keys(keys: Mapping[str, Any]) -> Reader:
    return Reader(partial(circuit_from_keys, keys))


def _reader_of_mapping(data: Mapping[Any, Any], options: ReadOptions) -> Reader:
    if "cfg" in data:
        return Reader(partial(circuit_from_graph_json, data), is_other_tools=OWN_KEY not in data)
    if _may_be_frame(data, options) and (records := frame_records(data, options.aliases)) is not None:
        return _reader_of_rows(numbered(records))
    if has_own_key(data) or _lists_edges(data):
        return _reader_of_keys(named_fields(data, NO_ALIASES))
    if not data:
        raise InputError("The circuit is an empty mapping. For the empty circuit, write `nodes: []`.")
    return _reader_of_keys(keys_for_scores(data) or {"roles": data})


def _reader_of_list(entries: list[Any]) -> Reader:
    if any(map(is_edge, entries)):
        if is_edge_pruning(entries):
            return Reader(partial(circuit_from_edge_pruning, entries), is_other_tools=True)
        return _reader_of_keys({"edges": entries})
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        return _reader_of_rows(numbered(entries))
    if all(isinstance(entry, list | tuple) for entry in entries):
        check_bare_numbers([" ".join(map(str, entry)) for entry in entries])
    return _reader_of_keys({"nodes": entries})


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
