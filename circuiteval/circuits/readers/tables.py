"""Circuits as a table with a node in each row, or as lines of text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from circuiteval.circuits import MLP, Circuit, Edge, Node
from circuiteval.circuits.readers.bare_numbers import check_bare_numbers
from circuiteval.circuits.readers.builder import CircuitBuilder
from circuiteval.circuits.readers.edge_lists import listed_wiring, with_edges
from circuiteval.circuits.readers.scores import listed_ranking, parse_scores
from circuiteval.circuits.readers.spelling import (
    DECIMAL,
    is_edge,
    match_node,
    parse_edge,
    parse_index,
    split_edges,
    split_nodes,
)
from circuiteval.core import InputError, located, name_list, shown
from circuiteval.files.columns import SPREADSHEET_ERROR, Row, as_whole, column_name, is_absent, spoiled
from circuiteval.files.csv_text import find_header, rows_below
from circuiteval.files.json_text import check_row_count, empty_file

COLUMNS = {
    "node": ("nodes", "component"),
    "layer": ("layer_idx", "layer_index"),
    "head": ("heads", "head_idx", "head_index"),
    "type": ("kind",),
    "role": ("class", "group"),
    "at": ("position", "positions"),
    "score": ("scores", "effect", "importance", "attribution"),
    "in_graph": ("in_circuit", "selected", "keep"),
}
ALIASES = {alias: column for column, aliases in COLUMNS.items() for alias in (column, *aliases)}
FLAGS = {**dict.fromkeys(("true", "yes", "1"), True), **dict.fromkeys(("false", "no", "0"), False)}
ROLE_LINE = re.compile(r"([^\W\d][\w -]*):(.*)")
BARE_PAIR = re.compile(r"([0-9]+) ?[,; ] ?([0-9]+)[,; ]*")


def circuit_from_text(text: str, name: str, helpful: str | None) -> Circuit:
    """A table where there is a header row, and otherwise a list."""
    for column in ("node", "head"):
        if header := find_header(text, [column], ALIASES):
            return circuit_from_rows(rows_below(text, header, ALIASES), name, helpful)
    check_row_count(text.count("\n"))
    lines = [line.partition("#")[0].strip().removeprefix("- ") for line in text.split("\n")]
    if any(map(is_edge, lines)):
        return _edges_from_lines(lines, name)
    return _circuit_from_lines(text, name)


def names_a_table(names: Iterable[object]) -> bool:
    """Whether they are a table's columns, and not a circuit's roles."""
    columns = {column_name(name, ALIASES) for name in names} & COLUMNS.keys()
    return columns >= {"layer", "head"} or ("node" in columns and bool(columns - {"node", "head", "layer"}))


def _edges_from_lines(lines: list[str], name: str) -> Circuit:
    edges: list[Edge] = []
    for number, line in enumerate(lines, 1):
        with located(f"Line {number}"):
            edges += map(parse_edge, split_edges(line))
    return with_edges(Circuit((), name), listed_wiring(edges))


def circuit_from_rows(rows: Sequence[Row], name: str, helpful: str | None) -> Circuit:
    if not rows:
        raise InputError("The table has no rows. For the empty circuit, write `nodes: []` in a YAML file.")
    columns = {column for _, fields in rows for column in fields}
    if all(str(fields.get("head")).strip() == f"{fields.get('layer')}.0" for _, fields in rows):
        raise InputError("A head such as 9.0 in layer 9 could be L9H9 or L9H0. Write whole numbers.")
    builder = CircuitBuilder()
    scores: dict[Node, object] = {}
    for row, fields in rows:
        with located(f"Row {row}"):
            role = "" if is_absent(fields.get("role")) else str(fields["role"]).strip()
            if "in_graph" not in columns or _flag(fields.get("in_graph")):
                node = builder.add(_node(fields), role, position_list(fields.get("at")))
            else:
                node = builder.node(_node(fields))
            if "score" in columns and scores.setdefault(node, fields.get("score")) != fields.get("score"):
                raise InputError(f"{node} already has another score. Give each node one.")
    if unread := sorted(columns - set(COLUMNS)):
        builder.caveats.append(
            f"These columns of the circuit weren't read: {name_list(unread)}. Only {', '.join(COLUMNS)} are."
        )
    if not scores:
        return builder.circuit(name)
    ranking, caveats = listed_ranking(parse_scores(scores), helpful)
    builder.caveats += caveats
    return replace(builder.circuit(name), ranking=ranking)


def position_list(value: object) -> tuple[str, ...]:
    """`END`, `S2, END` or a list of names. Nothing means every position."""
    if is_absent(value):
        return ()
    names = re.split(r"[,;|]", re.sub(r"""[][\"']""", "", value)) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`at` is {shown(value)}. Give the names of positions, like [S2, END].")
    return tuple(name.strip() for name in names if name.strip())


def _node(fields: Mapping[str, Any]) -> object:
    node, layer, head = (fields.get(column) for column in ("node", "layer", "head"))
    kind = str(fields.get("type")).strip().lower()
    if not is_absent(node) and str(node).strip().lower() not in ("mlp", "attn", "head"):
        return node
    if is_absent(layer):
        if is_absent(head):
            raise InputError("There is no node. Give `node`, or `layer` and `head`.")
        return head
    if isinstance(head, str) and not DECIMAL.fullmatch(head.strip()):
        named = match_node(head)
        if named and named.layer == as_whole(layer):
            return named
    index = parse_index(_whole(layer))
    if index is not None and "mlp" in (kind, str(head).strip().lower(), str(node).strip().lower()):
        return Node(index, MLP)
    if is_absent(head):
        raise InputError("There is a layer but no head. Give the head's number, or `mlp`.")
    return [_whole(layer), _whole(head)]


def _whole(value: object) -> object:
    number = as_whole(value)
    return value if number is None else number


def _flag(value: object) -> bool:
    if (word := str(value).strip().lower()) not in FLAGS:
        raise InputError(f"in_graph is {shown(value)}. Write true or false.")
    return FLAGS[word]


def _circuit_from_lines(text: str, name: str) -> Circuit:
    builder = CircuitBuilder()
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
                raise InputError(f"A cell holds {spoiled(error[0])}")
            if labelled:
                role, line = labelled[1].strip(), labelled[2]
                check_role(role, line)
            pair = None if labelled else BARE_PAIR.fullmatch(line)
            entries = [f"({pair[1]}, {pair[2]})"] if pair else split_nodes(line)
            for entry in entries:
                builder.add(entry, role)
        if labelled and entries:
            role = ""  # a label alone on its line heads the lines below it
        elif entries:
            bare_lines.append(entries)
    if not builder.sites:
        raise empty_file()
    if _may_hold_scores(bare_lines):
        raise InputError(
            f"The last entry of each line, such as {bare_lines[0][-1]}, could be a head or a score. "
            "Add the header `node,score`, or put one node on each line."
        )
    return builder.circuit(name)


def check_role(role: str, nodes: object) -> None:
    if match_node(role) or parse_index(role) is not None:
        raise InputError(
            f"{shown(role)} stands where a role's name should. List nodes under `nodes`, like [L9H9, M3], "
            "and put a mapping of nodes to scores under `scores`."
        )
    # Otherwise `version: 1.0` would add the head L1H0.
    if isinstance(nodes, str) and (lone := DECIMAL.fullmatch(nodes.strip())):
        raise InputError(f"{lone[0]} could be a head or a setting. Write [{lone[0]}], or remove {shown(role)}.")


def _may_hold_scores(lines: list[list[str]]) -> bool:
    if len(lines) < 2 or not all(len(line) > 1 and DECIMAL.fullmatch(line[-1]) for line in lines):
        return False
    return all(len(line) == 2 or not DECIMAL.fullmatch(line[0]) for line in lines)
