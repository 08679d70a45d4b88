"""Circuits from lists and mappings, whether a caller gave them or a JSON or YAML file holds them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from circuiteval.circuits.circuit import StatedCircuit, StatedSetup
from circuiteval.circuits.readers.bare_numbers import check_bare_numbers
from circuiteval.circuits.readers.edge_lists import circuit_from_edge_pruning, is_edge_pruning
from circuiteval.circuits.readers.graph_circuit import circuit_from_graph_json
from circuiteval.circuits.readers.graph_files import OWN_KEY, is_graph
from circuiteval.circuits.readers.options import ReadOptions
from circuiteval.circuits.readers.own_format import circuit_from_keys, has_own_key
from circuiteval.circuits.readers.score_maps import keys_for_scores
from circuiteval.circuits.readers.spelling import is_edge, node_entries
from circuiteval.circuits.readers.tables import circuit_from_rows, names_a_table
from circuiteval.core import InputError
from circuiteval.files.columns import NO_ALIASES, Row, column_name, named_fields
from circuiteval.files.frames import frame_records
from circuiteval.files.json_text import check_nesting
from circuiteval.files.records import numbered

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


def circuit_from_data(data: object, name: str, helpful: str | None = None, columns: Columns = None) -> StatedCircuit:
    """Read a list of nodes or of edges, a mapping of roles, or a mapping with the keys of a circuit file."""
    check_nesting(data)
    options = ReadOptions(name, helpful, columns or {})
    return reader_of_value(data, options).read(options)


def reader_of_value(data: Any, options: ReadOptions) -> Reader:
    """Decide the format of a list or a mapping, and return its reader."""
    return _reader_of_mapping(data, options) if isinstance(data, Mapping) else _reader_of_list(node_entries(data))


def reader_of_rows(rows: Sequence[Row], from_sheet: bool = False) -> Reader:
    return Reader(partial(circuit_from_rows, rows, from_sheet=from_sheet), is_table=True)


def _reader_of_keys(keys: Mapping[str, Any]) -> Reader:
    return Reader(partial(circuit_from_keys, keys))


def _reader_of_mapping(data: Mapping[Any, Any], options: ReadOptions) -> Reader:
    if is_graph(data):
        return Reader(partial(circuit_from_graph_json, data), is_other_tools=OWN_KEY not in data)
    if _may_be_frame(data, options) and (records := frame_records(data, options.aliases)) is not None:
        return reader_of_rows(numbered(records))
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
        return reader_of_rows(numbered(entries))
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
