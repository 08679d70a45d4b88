"""Circuits as a table with a node or an edge in each row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from circuiteval.circuits.circuit import StatedCircuit
from circuiteval.circuits.components import Edge, Node, Positions, merged_positions
from circuiteval.circuits.readers import spelling
from circuiteval.circuits.readers.builder import CircuitBuilder, Component, ListedEdge, listed_ranking
from circuiteval.circuits.readers.edge_lists import listed_wiring, scored_wiring, with_edges
from circuiteval.circuits.sites import NEURONS
from circuiteval.core import InputError, located, name_list, shown, unknown
from circuiteval.files.columns import Row, as_whole, column_name, is_absent, named_fields, plain_name
from circuiteval.files.csv_text import Header, find_header

COLUMNS = {
    "node": ("nodes", "component"),
    "layer": ("layer_idx", "layer_index"),
    "head": ("heads", "head_idx", "head_index"),
    "type": ("kind",),
    "neuron": ("neuron_idx", "neuron_index", "neuron_id"),
    "feature": ("feature_idx", "feature_index", "feature_id", "latent"),
    "role": ("class", "group"),
    "at": ("position", "positions", "pos"),
    "edge": (),
    "source": ("src", "from", "sender", "parent", "upstream", "writer"),
    "target": ("destination", "dest", "dst", "to", "receiver", "child", "downstream", "reader"),
    "port": ("qkv",),
    "score": ("scores", "effect", "importance", "attribution"),
    "in_graph": ("in_circuit", "selected", "keep"),
}
OF_NODES = ("node", "layer", "head", "neuron", "type", "role", "at", "score", "in_graph")
OF_EDGES = ("edge", "source", "target", "port", "role", "at", "score", "in_graph")
OF_AN_MLP = ("mlp", "neuron", "mlp_neuron")  # what a neuron's row may have as its node, head or type
HEADERS = (["node"], ["head"], ["edge"], ["source", "target"], ["neuron"], ["feature"])  # any of these marks a table


class ReadOptions(NamedTuple):
    """The `circuit` keys that a reader needs."""

    helpful: str | None
    columns: Mapping[str, str | None]  # the field for each column, or None for none

    @property
    def aliases(self) -> dict[str, str]:
        """The column that each name of a field stands for; "" where the user has chosen another field for it."""
        for column in self.columns:
            if column not in COLUMNS:
                raise unknown("key of circuit.columns", column, COLUMNS)
        usual = {name: "" if key in self.columns else key for key, names in COLUMNS.items() for name in (key, *names)}
        return usual | {plain_name(name): column for column, name in self.columns.items() if name is not None}


def table_header(text: str, options: ReadOptions) -> Header | None:
    return next(filter(None, (find_header(text, required, options.aliases) for required in HEADERS)), None)


def names_a_table(names: Iterable[object], options: ReadOptions) -> bool:
    """Tell whether these names are a table's columns, and not a circuit's roles."""
    columns = {column_name(name, options.aliases) for name in names}
    if "node" in columns and columns & {"type", "role", "at", "score", "in_graph"}:
        return True
    by_layer = "layer" in columns and bool(columns & {"head", "neuron", "feature"})
    return by_layer or columns >= {"edge", "score"}


def circuit_from_rows(rows: Sequence[Row], options: ReadOptions, from_sheet: bool = False) -> StatedCircuit:
    """Read rows whose fields have the names that the file gives them."""
    if not rows:
        raise InputError("The table has no rows. For the empty circuit, write `nodes: []` in a YAML file.")
    rows = _under_known_names(rows, options)
    columns = {column for _, fields in rows for column in fields}
    if any(as_whole(fields.get("feature")) is not None for _, fields in rows):
        raise InputError(
            f"The table lists features, which a circuit can't hold. {spelling.OUR_NEURONS} "
            "If the column does number those, name it `neuron`."
        )
    of_edges = "edge" in columns or (columns >= {"source", "target"} and not columns & {"node", "head"})
    builder = CircuitBuilder(from_sheet)
    if unread := sorted(columns - set(OF_EDGES if of_edges else OF_NODES)):
        if "in_graph" not in {*columns, *options.columns}:
            _refuse_unread_flags(rows, unread)
        builder.caveats.append(f"These columns of the circuit weren't read: {name_list(unread)}.")
    read = _read_edges if of_edges else _read_nodes
    return replace(read(rows, columns, builder, options.helpful), from_table=True)


def _under_known_names(rows: Sequence[Row], options: ReadOptions) -> list[Row]:
    """Return the rows with each field under its column's name, or refuse two fields for one column."""
    aliases = options.aliases
    names = {name: None for _, fields in rows for name in fields}
    for name in filter(None, options.columns.values()):
        if plain_name(name) not in names:
            raise InputError(f"circuit.columns names {shown(name)}, but the fields are {name_list(list(names))}.")
    for column in COLUMNS:
        rivals = [name for name in names if aliases.get(name) == column]
        if len(rivals) > 1 and any(fields.keys() >= set(rivals) for _, fields in rows):
            raise InputError(
                f"{name_list(rivals)} could each be the column `{column}`. "
                f"Choose one, as in 'circuit.columns={{{column}:{rivals[0]}}}'."
            )
    return [(row, named_fields(fields, aliases)) for row, fields in rows]


def _refuse_unread_flags(rows: Sequence[Row], unread: Sequence[str]) -> None:
    """Refuse an unread column of true and false, which may say which rows are in the circuit."""
    for name in unread:
        cells = (fields.get(name) for _, fields in rows)
        if {False if is_absent(cell) else spelling.as_flag(cell) for cell in cells} == {True, False}:
            raise InputError(
                f"The column {shown(name)} is true or false, and may say which rows are in the circuit. If it does, "
                f"add 'circuit.columns={{in_graph:{name}}}'. "
                "To take every row, add 'circuit.columns={in_graph:null}'."
            )


def _read_nodes(rows: Sequence[Row], columns: set[str], builder: CircuitBuilder, helpful: str | None) -> StatedCircuit:
    if all(str(fields.get("head")).strip() == f"{fields.get('layer')}.0" for _, fields in rows):
        raise InputError("A head such as 9.0 in layer 9 could be L9H9 or L9H0. Write whole numbers.")
    scores: dict[Node, object] = {}
    for row, fields in rows:
        with located(f"Row {row}"):
            if spelling.is_stream_end(named := _node(fields)):
                continue
            if _is_in(fields, columns):
                builder.add(named, _role(fields), spelling.parse_positions(fields.get("at")))
            if "score" in columns:
                _add_score(scores, builder.node(named), fields)
    ranking = listed_ranking(scores, helpful) if scores else None
    return replace(builder.circuit(), ranking=ranking, only_ranks=bool(scores) and not builder.added)


def _read_edges(rows: Sequence[Row], columns: set[str], builder: CircuitBuilder, helpful: str | None) -> StatedCircuit:
    scores: dict[Edge, object] = {}
    placed: list[tuple[Edge, Positions]] = []
    for row, fields in rows:
        with located(f"Row {row}"):
            if _is_given(fields.get("neuron")):
                raise InputError("It gives a neuron, and edges join whole heads and MLPs. List nodes, or edges.")
            edge = _edge(fields, builder)
            at = spelling.parse_positions(fields.get("at"))
            if "at" in columns:
                placed.append((edge, at))
            if _is_in(fields, columns):
                builder.edges.append(ListedEdge(edge, at, _role(fields)))
            if "score" in columns:
                _add_score(scores, edge, fields)
    if not scores:
        return with_edges(builder.circuit(), listed_wiring(builder.edges))
    wiring = scored_wiring(builder.edges, scores, merged_positions(placed), helpful, convention=None)
    return with_edges(builder.circuit(), wiring)


def _role(fields: Mapping[str, Any]) -> str:
    return "" if is_absent(fields.get("role")) else str(fields["role"]).strip()


def _edge(fields: Mapping[str, Any], builder: CircuitBuilder) -> Edge:
    ends = [fields.get("source"), fields.get("target")]
    edge = spelling.parse_edge(fields.get("edge", ends))
    for end in ends:
        if spelling.DECIMAL.fullmatch(str(end).strip()):
            builder.node(end)  # which watches for a lost zero
    if is_absent(port := fields.get("port")) or edge.destination.port == str(port).strip().lower():
        return edge
    return spelling.parse_edge(f"{edge}.{str(port).strip()}")


def _is_in(fields: Mapping[str, Any], columns: set[str]) -> bool:
    flag = spelling.as_flag(fields.get("in_graph")) if "in_graph" in columns else True
    if flag is None:
        raise InputError(f"in_graph is {shown(fields.get('in_graph'))}. Write true or false.")
    return flag


def _add_score(scores: dict[Component, object], scored: Component, fields: Mapping[str, Any]) -> None:
    if scores.setdefault(scored, fields.get("score")) != fields.get("score"):
        by_position = " If they are by position, leave them out: 'circuit.columns={score:null}'." * ("at" in fields)
        raise InputError(f"{scored} already has another score. Give it one.{by_position}")


def _is_given(cell: object) -> bool:
    """Tell whether a row has a head or a neuron. The tables of a result have -1 for none."""
    return not is_absent(cell) and str(cell).strip() not in ("-1", "-1.0")


def _neuron(fields: Mapping[str, Any]) -> Node:
    """Return the neuron that a row gives by name, or by its number in the row's `layer` or `node`."""
    cell = fields["neuron"]
    unit = as_whole(cell)
    named = spelling.match_node(str(cell)) if unit is None else None
    if named and named.kind == NEURONS:
        unit = named.unit
    if unit is None or unit < 0:
        raise InputError(f"The neuron is {shown(cell)}. Give its number in its layer, or a name like M8N123.")
    layers = {named.layer} if named else set()
    if not is_absent(layer := fields.get("layer")):
        if (number := as_whole(layer)) is None or number < 0:
            raise InputError(f"The layer is {shown(layer)}. Give a whole number, counted from 0.")
        layers.add(number)
    for column in ("node", "head", "type"):
        if not _is_given(value := fields.get(column)) or plain_name(str(value)) in OF_AN_MLP:
            continue
        owner = spelling.match_node(str(value))
        if owner is None or owner not in (Node.mlp(owner.layer), Node(owner.layer, unit, NEURONS)):
            raise InputError(f"It has the neuron {unit}, but its {column} is {shown(value)}. {spelling.OUR_NEURONS}")
        layers.add(owner.layer)
    if len(layers) != 1:
        raise InputError(f"The neuron {unit} has {'two layers' if layers else 'no layer'}. Give one, as `layer`.")
    return Node(layers.pop(), unit, NEURONS)


def _node(fields: Mapping[str, Any]) -> object:
    """Return what a row's `node`, `layer`, `head`, `neuron` and `type` name, in a form that `parse_node` takes."""
    if _is_given(fields.get("neuron")):
        return _neuron(fields)
    node, layer, head = (fields.get(column) for column in ("node", "layer", "head"))
    kind = str(fields.get("type")).strip().lower()
    if not is_absent(node) and str(node).strip().lower() not in ("mlp", "attn", "head"):
        return node
    if is_absent(layer):
        if is_absent(head):
            raise InputError("There is no node. Give `node`, or `layer` with `head` or `neuron`.")
        return head
    if isinstance(head, str) and not spelling.DECIMAL.fullmatch(head.strip()):
        named = spelling.match_node(head)
        if named and named.layer == as_whole(layer):
            return named
    pair = [value if (number := as_whole(value)) is None else number for value in (layer, head)]
    index = spelling.parse_index(pair[0])
    if index is not None and "mlp" in (kind, str(head).strip().lower(), str(node).strip().lower()):
        return Node.mlp(index)
    if is_absent(head) and "neuron" in fields:
        raise InputError("There is a layer but no neuron. Give the neuron's number.")
    if is_absent(head):
        raise InputError("There is a layer but no head. Give the head's number, or `mlp`.")
    return pair
