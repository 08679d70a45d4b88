"""Circuits from files. A file's format is decided here, once, and one reader takes it from there."""

import re
from functools import partial
from pathlib import Path

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.readers.acdc import GRAPHVIZ, circuit_from_graphviz, circuit_from_subgraph, is_subgraph
from circuiteval.circuits.readers.graph_circuit import circuit_from_graph_tensors
from circuiteval.circuits.readers.graph_files import load_tensors
from circuiteval.circuits.readers.lines import circuit_from_lines
from circuiteval.circuits.readers.options import ReadOptions
from circuiteval.circuits.readers.tables import table_header
from circuiteval.circuits.readers.values import Columns, Reader, reader_of_rows, reader_of_value
from circuiteval.core import InputError, located
from circuiteval.files.columns import NO_ALIASES
from circuiteval.files.csv_text import rows_below
from circuiteval.files.json_text import parse_json_lines
from circuiteval.files.limits import MAX_YAML_CHARACTERS
from circuiteval.files.parquet import parquet_records
from circuiteval.files.reading import holds_json, read_bytes, read_text, suffix_of, unzipped_name
from circuiteval.files.records import PARQUET, WORKBOOK, Sought, numbered, sheet_of
from circuiteval.files.yaml_text import parse_yaml

TENSORS = (".pt", ".pth")
YAML = (".yaml", ".yml")
SHEETS = (".csv", ".tsv", *WORKBOOK)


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


def _reader_of_bytes(content: bytes, suffix: str, options: ReadOptions) -> Reader:
    if suffix in TENSORS:
        data = load_tensors(content)
        parse = circuit_from_subgraph if is_subgraph(data) else circuit_from_graph_tensors
        return Reader(partial(parse, data), is_other_tools=True)
    if suffix in PARQUET:
        return reader_of_rows(numbered(parquet_records(content)))
    # Any of these columns marks the sheet with the table.
    names = {name: "node" if key in ("head", "edge", "target") else key for name, key in options.aliases.items()}
    _, text = sheet_of(content, Sought("node", names))
    return _reader_of_plain_text(text, suffix, options)


def _reader_of_text(text: str, path: Path, options: ReadOptions) -> Reader:
    suffix = suffix_of(path)
    if (suffix in (".gv", ".dot") and text.strip()) or GRAPHVIZ.match(text):
        return Reader(partial(circuit_from_graphviz, text), is_other_tools=True)
    if suffix not in YAML and holds_json(path, text):
        values = [value for _, value in parse_json_lines(text, decimals_as_text=True)]
        if len(values) > 1 and suffix == ".json":
            raise InputError("The file holds several JSON values. Put them all in one list.")
        return reader_of_value(values if len(values) > 1 else values[0], options)
    if suffix in YAML or _has_yaml_keys(text[:MAX_YAML_CHARACTERS]):
        data = parse_yaml(text)
        if not isinstance(data, str):
            return reader_of_value(data, options)
    return _reader_of_plain_text(text, suffix, options)


def _reader_of_plain_text(text: str, suffix: str, options: ReadOptions) -> Reader:
    if header := table_header(text, options):
        return reader_of_rows(rows_below(text, header, NO_ALIASES), from_sheet=True)
    return Reader(partial(circuit_from_lines, text, from_sheet=suffix in SHEETS))


def _has_yaml_keys(text: str) -> bool:
    """Tell whether a line begins with a key of a circuit file. Where no edge follows, `edges:` may be a role."""
    edges = "|edges" if re.search(r"^[^#\n]*->", text, re.MULTILINE) else ""
    return bool(re.search(rf"^(model|roles|nodes|scores|at{edges}) *:", text, re.MULTILINE))
