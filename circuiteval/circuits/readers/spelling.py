"""The ways in which people write a node, an edge, a list of them, a role, a position or a flag."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

from circuiteval.circuits.components import Destination, Edge, Node
from circuiteval.circuits.sites import EDGES, NEURONS, UNIVERSES
from circuiteval.core import InputError, shown
from circuiteval.files.columns import is_absent, plain_name

INDEX = r"([0-9]{1,4})"
DECIMAL = re.compile(rf"{INDEX}\.{INDEX}")
HEAD_SPELLINGS = (
    rf"(?:l|a|layer) ?{INDEX}[ ._-]?(?:h|head) ?{INDEX}",
    rf"[la]?{INDEX}\.h?{INDEX}",
    rf"\(\s*{INDEX}\s*,\s*{INDEX}\s*\)",
    rf"\[\s*{INDEX}\s*,\s*{INDEX}\s*\]",
)
MLP_SPELLINGS = (rf"(?:m|mlp)[ ._-]?{INDEX}", rf"l{INDEX}[ ._-]?mlp", rf"[(\[] ?{INDEX} ?, ?(?:none|null) ?[)\]]")
NODE = re.compile("|".join(HEAD_SPELLINGS + MLP_SPELLINGS), re.IGNORECASE)
NEURON = re.compile(rf"(?:m|mlp|l|layer)[ ._-]?{INDEX}[ ._-]?(?:n|neuron)[ ._-]?([0-9]{{1,7}})", re.IGNORECASE)
# One entry of a line: a node that ends at a separator, or else whatever stands before the next separator.
ENTRY = re.compile(rf"""(?:{NEURON.pattern}|{NODE.pattern})(?![^\s,;"'\])])|[^\s,;"'\[\]()]+""", re.IGNORECASE)
HOW = "Write a head as L9H9 or [9, 9], an MLP as M3, and a neuron as M8N123."
OUR_NEURONS = "A circuit's neurons are the inputs of an MLP's down projection, such as M8N123."

ARROW = re.compile("->|→")
INPUTS = ("input", "embed", "embeds", "tok_embeds", "token_embeds", "resid_start")
OUTPUTS = ("logits", "resid_post", "resid_end")
POSITIONS = "pos_embeds"  # a source in Edge-Pruning and in ACDC
PORT = re.compile(r"(.+?)(?:[._]([qkv])|<([qkv])>)", re.IGNORECASE)
ENDS_REMEMBERED = 1 << 15  # a large graph names each end a thousand times
HOW_EDGE = "Write edges like input->M0, L5H5->L8H6.v and L9H9->logits."
FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}


def parse_node(value: object) -> Node:
    """Return the node that a value names, or refuse it.

    A head is L9H9, l9h9, a9.h9, A9.9, "9.9", [9, 9] or (9, 9). An MLP is M3, m3, MLP 3 or (3, None). A neuron is
    M8N123, m8.n123 or L8N123. Any other kind of site has the one spelling that it declares.
    """
    if isinstance(value, Node) and value.layer >= 0 and (value.unit >= 0 or not value.kind.count_units):
        return value
    if isinstance(value, str):
        if node := match_node(value):
            return node
        if ARROW.search(value):
            raise InputError(f"{shown(value)} is an edge. List edges under `edges`, or as circuit.edges.")
    elif isinstance(value, Real) and not isinstance(value, Integral):
        raise InputError(
            f"The head {value} is written as a number, and as numbers 10.10 and 10.1 are the same. "
            "Write heads like L10H10."
        )
    elif isinstance(value, list | tuple) and len(value) == 2:
        layer, head = map(parse_index, value)
        if layer is not None and head is not None:
            return Node(layer, head)
        if layer is not None and str(value[1]).strip().lower() in ("none", "null"):  # as ACDC writes an MLP
            return Node.mlp(layer)
    raise InputError(f"{shown(value)} isn't a head, an MLP or a neuron. {HOW}")


def match_node(text: str) -> Node | None:
    text = _bare(text)
    if found := NODE.fullmatch(text):
        layer, *head = (int(group) for group in found.groups() if group)
        return Node(layer, head[0]) if head else Node.mlp(layer)
    if found := NEURON.fullmatch(text):
        return Node(int(found[1]), int(found[2]), NEURONS)
    return Node.named(text)


def _match_end(text: str) -> Node | None:
    """Return the node that the text names, if it is of a kind that edges join."""
    node = match_node(text)
    return node if node and node.kind in UNIVERSES[EDGES].kinds else None


def is_stream_end(value: object) -> bool:
    """Tell whether it names the embeddings or the logits. Other tools list those as nodes; here they always run."""
    return isinstance(value, str) and plain_name(_bare(value)) in (*INPUTS, *OUTPUTS, POSITIONS)


def _bare(text: str) -> str:
    """Take off extra spaces, and the angle brackets that ACDC puts around a name."""
    return re.sub(r"^<(.*)>$", r"\1", " ".join(text.split()))


def parse_index(value: object) -> int | None:
    """Return a layer's or a head's number, or None if `value` isn't one."""
    return int(value) if isinstance(value, str | Integral) and re.fullmatch(INDEX, str(value).strip()) else None


def split_nodes(line: str) -> list[str]:
    """Return the entries of a line such as `L9H9, (9, 6); MLP 3`, each still to be parsed."""
    return [entry[0] for entry in ENTRY.finditer(" ".join(line.split()))]


def is_edge(value: object) -> bool:
    """Tell whether a value is meant as an edge: text with an arrow, or a pair of names."""
    if isinstance(value, list | tuple):
        return len(value) == 2 and all(isinstance(end, str) and parse_index(end) is None for end in value)
    return isinstance(value, str) and bool(ARROW.search(value))


def parse_edge(value: object) -> Edge:
    """Return the edge that is written as L5H5->L8H6.v, as EAP-IG's a5.h5->a8.h6<v>, or as a pair of its ends."""
    ends: Any = ARROW.split(value) if isinstance(value, str) else value
    if not is_edge(value) or len(ends) != 2:
        raise InputError(f"{shown(value)} isn't an edge. {HOW_EDGE}")
    return Edge(parse_source(ends[0]), parse_destination(ends[1]))


@lru_cache(ENDS_REMEMBERED)
def parse_source(text: str) -> Node | None:
    node = _match_end(text)
    if node is None and plain_name(_bare(text)) not in INPUTS:
        raise InputError(f"{shown(text)} can't begin an edge: it isn't `input`, a head or an MLP. {HOW_EDGE}")
    return node


@lru_cache(ENDS_REMEMBERED)
def parse_destination(text: str) -> Destination:
    if plain_name(_bare(text)) in OUTPUTS:
        return Destination(None)
    ported = PORT.fullmatch(_bare(text))
    node = _match_end(ported[1] if ported else text)
    if node is None or (ported and node.is_mlp):
        raise InputError(
            f"{shown(text)} can't end an edge: it isn't `logits`, an MLP, or a head's q, k or v. {HOW_EDGE}"
        )
    return Destination(node, (ported[2] or ported[3]).lower() if ported else "")


def split_edges(text: str) -> list[str]:
    """Return the entries of a text such as `input -> M0, M0->logits`, each still to be parsed."""
    joined = re.sub(f" ?({ARROW.pattern}) ?", "->", " ".join(text.replace("\n", ",").split()))
    pieces = filter(None, map(str.strip, re.split(r"""[,;"'\[\]]""", joined)))
    return [entry for piece in pieces for entry in (piece.split() if piece.count("->") > 1 else [piece])]


def node_entries(value: Any) -> list[Any]:
    """Return the entries of a list of nodes, each still to be parsed."""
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


def edge_entries(value: Any) -> list[Any]:
    """Return the entries of a list of edges, each still to be parsed."""
    if isinstance(value, str):
        return split_edges(value)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(
            f"Expected a list of edges, but found {shown(value)}. {HOW_EDGE} Their scores go under `scores`."
        )
    return value.tolist() if hasattr(value, "tolist") else list(value)


def check_role(role: str, nodes: object) -> None:
    """Refuse a role whose name is a node or a number, or whose nodes could be a setting."""
    if match_node(role) or parse_index(role) is not None:
        raise InputError(
            f"{shown(role)} stands where a role's name should. List nodes under `nodes`, like [L9H9, M3], "
            "and put a mapping of nodes to scores under `scores`."
        )
    # Otherwise `version: 1.0` would add the head L1H0.
    if isinstance(nodes, str) and (lone := DECIMAL.fullmatch(nodes.strip())):
        raise InputError(f"{lone[0]} could be a head or a setting. Write [{lone[0]}], or remove {shown(role)}.")


def parse_positions(value: object) -> tuple[str, ...]:
    """Return the names in `END`, in `S2, END` or in a list. No names means every position."""
    if is_absent(value):
        return ()
    names = re.split(r"[,;|]", re.sub(r"""[][\"']""", "", value)) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`at` is {shown(value)}. Give the names of positions, like [S2, END].")
    return tuple(name.strip() for name in names if name.strip())


def as_flag(value: object) -> bool | None:
    return FLAGS.get(str(value).strip().lower())
