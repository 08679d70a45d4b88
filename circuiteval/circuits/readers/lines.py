"""Circuits as lines of text, in which a header, a score or a matrix of scores could pass for heads."""

import re
from collections.abc import Sequence

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.readers.builder import LAYER_LABEL, CircuitBuilder, ListedEdge
from circuiteval.circuits.readers.edge_lists import listed_wiring, with_edges
from circuiteval.circuits.readers.spelling import DECIMAL, check_role, is_edge, parse_edge, split_edges, split_nodes
from circuiteval.core import InputError, located
from circuiteval.files.columns import SPREADSHEET_ERROR, describe_cell_error
from circuiteval.files.json_text import check_row_count, empty_file
from circuiteval.files.limits import MAX_LIST_CHARACTERS, MEGABYTE

ROLE_LINE = re.compile(r"([^\W\d][\w -]*):(.*)")
BARE_PAIR = re.compile(r"([0-9]+) ?[,; ] ?([0-9]+)[,; ]*")
BARE_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|nan", re.IGNORECASE)
LIKE_A_HEAD = re.compile(r"[0-9]{1,3}\.(0|[1-9][0-9]?|1[0-9][0-9])")
SEPARATORS = re.compile(r"""[\s,;|"'\[\]]+""")
PANDAS_HEADER = re.compile(r"""[,;\t]?"?0"?[,;\t]"?1"?[,;\t]*""")
MATRIX = (
    "This looks like a matrix of scores, with a row for each layer and a column for each head, and not like a list of "
    "heads. Give a table with the columns layer, head and score, and choose among them with circuit.top_k."
)


def circuit_from_lines(text: str, from_sheet: bool) -> StatedCircuit:
    if len(text) > MAX_LIST_CHARACTERS:
        raise InputError(f"A list with no header may take {MAX_LIST_CHARACTERS // MEGABYTE} MB at most. Use a table.")
    check_row_count(text.count("\n"))
    lines = [line.partition("#")[0].strip().removeprefix("- ") for line in text.split("\n")]
    if not any(map(is_edge, lines)):
        return _nodes_from_lines(text, from_sheet)
    edges: list[ListedEdge] = []
    for number, line in enumerate(lines, 1):
        with located(f"Line {number}"):
            edges += [ListedEdge(parse_edge(entry)) for entry in split_edges(line)]
    return with_edges(StatedCircuit(), listed_wiring(edges))


def _nodes_from_lines(text: str, from_sheet: bool) -> StatedCircuit:
    builder = CircuitBuilder(from_sheet)
    builder.caveats += check_bare_numbers([line.partition("#")[0].strip() for line in text.split("\n")])
    role = ""
    bare_lines = []
    for number, whole_line in enumerate(text.split("\n"), 1):
        line = " ".join(whole_line.partition("#")[0].split()).removeprefix("- ")
        if number == 1 and line.startswith("sep="):
            continue
        labelled = ROLE_LINE.fullmatch(line)
        with located(f"Line {number}"):
            if error := SPREADSHEET_ERROR.search(whole_line):
                raise InputError(f"A cell holds {describe_cell_error(error[0])}")
            if labelled:
                role = labelled[1].strip()
                line = labelled[2]
                check_role(role, line)
            pair = None if labelled else BARE_PAIR.fullmatch(line)
            entries = [f"({pair[1]}, {pair[2]})"] if pair else split_nodes(line)
            for entry in entries:
                builder.add(entry, role)
        if labelled and entries:
            role = ""  # a label alone on its line heads the lines below it
        elif entries:
            bare_lines.append(entries)
    if not builder.added:
        raise empty_file()
    if _may_hold_scores(bare_lines):
        raise InputError(
            f"The last entry of each line, such as {bare_lines[0][-1]}, could be a head or a score. "
            "Add the header `node,score`, or put one node on each line."
        )
    return builder.circuit()


def _may_hold_scores(lines: list[list[str]]) -> bool:
    """Tell whether the number that ends every line could be a score, and not a head."""
    if len(lines) < 2 or not all(len(line) > 1 and DECIMAL.fullmatch(line[-1]) for line in lines):
        return False
    return all(len(line) == 2 or not DECIMAL.fullmatch(line[0]) for line in lines)


def check_bare_numbers(lines: Sequence[str]) -> list[str]:
    """Refuse a matrix, and pandas' nameless header. Return a caveat if a list of heads could be a matrix."""
    lines = [part for line in lines for part in re.split(r"\],? ?\[", line)]
    lines = [line for line in lines if SEPARATORS.sub("", line) and not line.startswith("sep=")]
    if len(lines) > 1 and PANDAS_HEADER.fullmatch(lines[0]):
        raise InputError(
            "The first line could be the head L0H1, or the header that pandas gives to columns with no names. "
            "Replace it with the header `layer,head`, or put that above it."
        )
    rows = [[entry for entry in SEPARATORS.split(line) if entry] for line in lines]
    # A header and an index may name the layers and the heads.
    body = [row[1:] if LAYER_LABEL.fullmatch(row[0]) else row for row in rows]
    body = body[1:] if body and not all(map(BARE_NUMBER.fullmatch, body[0])) else body
    entries = [entry for row in body for entry in row]
    if len(body) < 2 or not all(map(BARE_NUMBER.fullmatch, entries)) or len({len(row) for row in body[1:]}) > 1:
        return []
    width = len(body[-1])
    if width < 3 or len(body[0]) not in (width, width - 1) or not any("." in entry for entry in entries):
        return []
    one_layer = len({entry.partition(".")[0] for entry in entries}) == 1
    if len(set(entries)) < len(entries) or not all(map(LIKE_A_HEAD.fullmatch, entries)) or one_layer:
        raise InputError(MATRIX)
    return [f"The file's {len(body)} lines of {width} numbers were read as heads, and not as a matrix of scores."]
