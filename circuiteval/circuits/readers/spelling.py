"""The ways in which people write a head or an MLP."""

import re
from numbers import Integral, Real

from circuiteval.circuits import MLP, Node
from circuiteval.core import InputError, shown

INDEX = r"([0-9]{1,4})"
DECIMAL = re.compile(rf"{INDEX}\.{INDEX}")
HEAD = re.compile(
    "|".join(
        [
            rf"(?:l|a|layer) ?{INDEX}[ ._-]?(?:h|head) ?{INDEX}",
            rf"[la]?{INDEX}\.h?{INDEX}",
            rf"\(\s*{INDEX}\s*,\s*{INDEX}\s*\)",
            rf"\[\s*{INDEX}\s*,\s*{INDEX}\s*\]",
        ]
    ),
    re.IGNORECASE,
)
LAYER_MLP = re.compile(rf"(?:m|mlp)[ ._-]?{INDEX}|l{INDEX}[ ._-]?mlp", re.IGNORECASE)
# One entry of a line: a node that ends at a separator, or else whatever stands before the next separator.
ENTRY = re.compile(rf"""(?:{HEAD.pattern}|{LAYER_MLP.pattern})(?![^\s,;"'\])])|[^\s,;"'\[\]()]+""", re.IGNORECASE)
HOW = "Write a head as L9H9 or [9, 9], and an MLP as M3."


def parse_node(value: object) -> Node:
    """L9H9, l9h9, a9.h9, A9.9, "9.9", [9, 9] or (9, 9) for a head; M3, m3 or MLP 3 for an MLP."""
    if isinstance(value, Node) and value.layer >= 0 and value.head >= MLP:
        return value
    if isinstance(value, str):
        if node := match_node(value):
            return node
    elif isinstance(value, Real) and not isinstance(value, Integral):
        raise InputError(
            f"The head {value} is written as a number, and as numbers 10.10 and 10.1 are the same. "
            "Write heads like L10H10."
        )
    elif isinstance(value, list | tuple) and len(value) == 2:
        layer, head = map(parse_index, value)
        if layer is not None and head is not None:
            return Node(layer, head)
    raise InputError(f"{shown(value)} isn't a head or an MLP. {HOW}")


def match_node(text: str) -> Node | None:
    text = " ".join(text.split())
    found = HEAD.fullmatch(text) or LAYER_MLP.fullmatch(text)
    if not found:
        return None
    layer, *head = (int(group) for group in found.groups() if group)
    return Node(layer, head[0] if head else MLP)


def parse_index(value: object) -> int | None:
    """A layer's or a head's number, if `value` is one."""
    if isinstance(value, str | Integral) and re.fullmatch(INDEX, str(value).strip()):
        return int(value)
    return None


def split_nodes(line: str) -> list[str]:
    """The entries of a line such as `L9H9, (9, 6); MLP 3`, each still to be parsed."""
    return [entry[0] for entry in ENTRY.finditer(" ".join(line.split()))]
