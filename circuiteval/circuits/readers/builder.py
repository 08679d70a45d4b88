"""What the readers share: the builder of members and roles, and scores, signed so that helpful is positive."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple, TypeVar

from circuiteval.circuits.circuit import NodeRanking, StatedCircuit
from circuiteval.circuits.components import Edge, Member, Node, Positions, Wiring, node_set
from circuiteval.circuits.readers.spelling import DECIMAL, is_stream_end, parse_node
from circuiteval.core import InputError, Note, name_list, shown
from circuiteval.files.columns import look_alike_notes
from circuiteval.files.json_text import Unquoted

LAYER_LABEL = re.compile(r"(?:l|layer)[ _]?([0-9]{1,4})", re.IGNORECASE)
SIGNS = {"positive": 1, "negative": -1}
NUMBER = re.compile(r"[+-]?([0-9]++[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
SUMMED = "Each node's score is the sum over its outgoing edges, in the circuit or not"

Component = TypeVar("Component", Node, Edge)


class ListedEdge(NamedTuple):
    edge: Edge
    at: Positions = ()
    role: str = ""


def repeat_notes(noun: str, counts: Iterable[tuple[object, int]]) -> list[str]:
    """Return a caveat that names the components which were counted more than once, if there are any."""
    names = [*dict.fromkeys(str(component) for component, count in counts if count > 1)]
    return [f"These {noun} are listed more than once, and count once: {name_list(names)}."] if names else []


def _is_decimal(value: object) -> bool:
    return isinstance(value, str) and bool(DECIMAL.fullmatch(value.strip()))


class CircuitBuilder:
    def __init__(self, from_sheet: bool = False) -> None:
        self.from_sheet = from_sheet  # whether a spreadsheet may have taken its heads for numbers
        self.added: Counter[tuple[Member, str]] = Counter()  # how often each member was given each role
        self.edges: list[ListedEdge] = []
        self.caveats: list[str] = []
        self._maybe_clipped: dict[Node, None] = {}
        self._first_heads: set[tuple[Member, str]] = set()
        self._zeros_survive = False

    def node(self, value: object) -> Node:
        """Parse a node without adding it, and remember a head such as 10.1 that may have lost a zero."""
        node = parse_node(value)
        if _is_decimal(value) and node.unit:
            self._zeros_survive |= node.unit % 10 == 0
            if self.from_sheet or isinstance(value, Unquoted):
                self._maybe_clipped[node] = None
        return node

    def add(self, value: object, role: str = "", at: Iterable[str] = ()) -> None:
        """Parse a node and add it. The input and the logits, which other tools list as nodes, are passed over."""
        if is_stream_end(value):
            return
        member = Member(self.node(value), tuple(at))
        if _is_decimal(value) and member.node.unit == 1:
            if (member, role) in self._first_heads:
                raise InputError(
                    f"{value} appears twice: one may be {value}0 with its zero lost to a spreadsheet. "
                    f"Write heads like {member.node}0."
                )
            self._first_heads.add((member, role))
        # `layer 9: [6, 9]` means two heads of layer 9, and would pass for L6H9.
        if (label := LAYER_LABEL.fullmatch(role)) and int(label[1]) != member.node.layer:
            raise InputError(f"{value} reads as {member.node}, which isn't in {role}. Write each head like L9H6.")
        self.added[member, role] += 1

    def circuit(self) -> StatedCircuit:
        """Return the circuit of the nodes, with the roles of nodes and edges. `with_edges` adds the edges."""
        by_role: dict[str, list[Node | Edge]] = defaultdict(list)
        for role, node in dict.fromkeys((role, member.node) for member, role in self.added if role):
            by_role[role].append(node)
        for role, edge in dict.fromkeys((role, edge) for edge, _, role in self.edges if role):
            by_role[role].append(edge)
        repeats = repeat_notes("nodes", ((member.node, count) for (member, _), count in self.added.items()))
        return StatedCircuit(
            members=node_set(member for member, _ in self.added),
            roles={role: tuple(nodes) for role, nodes in by_role.items()},
            notes=tuple(map(Note, [*self.caveats, *look_alike_notes("roles", by_role), *repeats])),
            maybe_clipped=() if self._zeros_survive else tuple(self._maybe_clipped),
        )


def parse_scores(typed: Mapping[Component, object]) -> dict[Component, float]:
    """Return the scores as finite numbers. A decimal comma is taken where it can't be a thousands separator."""
    texts = {node: v.strip().replace("\N{MINUS SIGN}", "-") for node, v in typed.items() if isinstance(v, str)}
    commas = [text for text in texts.values() if "," in text]
    if commas and (any("." in text for text in texts.values()) or all(map(THOUSANDS.fullmatch, commas))):
        raise InputError(f"The comma in the score {shown(commas[0])} is ambiguous. Write scores like 1234.5.")
    scores = {}
    for node, value in typed.items():
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        text = str(value) if is_number else texts.get(node, "")
        score = float(text.replace(",", ".")) if NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(score):
            raise InputError(f"The score of {node} is {shown(value)}. Give a finite number, like -0.25.")
        scores[node] = score
    return scores


def signed_ranking(scores: Mapping[Node, float], what: str, helpful: str | None, because: str) -> NodeRanking:
    if helpful is None:
        return NodeRanking(scores, None)
    signed = {node: SIGNS[helpful] * score + 0.0 for node, score in scores.items()}  # + 0.0 turns -0.0 into 0.0
    return NodeRanking(signed, _convention(what, "nodes", helpful, because))


def signed_wiring(wiring: Wiring, what: str, helpful: str | None, because: str) -> Wiring:
    assert wiring.scores is not None
    if helpful is None:
        return wiring
    signed = SIGNS[helpful] * wiring.scores + 0.0
    return replace(wiring, scores=signed, convention=_convention(what, "edges", helpful, because))


def _convention(what: str, scored: str, helpful: str, because: str) -> str:
    turned = "The sign was turned." if helpful == "negative" else "The sign was kept."
    return f"{what.rstrip('.')}. Helpful {scored} score {helpful} in the file, {because}. {turned}"


def listed_ranking(typed: Mapping[Node, object], helpful: str | None, convention: str | None = None) -> NodeRanking:
    """Sign the scores that a file lists. Its `convention`, if it has one, says that helpful is positive."""
    scores = parse_scores(typed)
    if convention and helpful != "negative":
        return NodeRanking(scores, convention)
    return signed_ranking(scores, convention or "The file's node scores", *listed_sign(scores.values(), helpful))


def listed_sign(scores: Collection[float], helpful: str | None) -> tuple[str | None, str]:
    """Return the helpful sign and the reason for it: the user's, or else the one that all scores share, or None."""
    if helpful:
        return helpful, "as circuit.helpful says"
    if min(scores) < 0 < max(scores):
        return None, ""
    return "negative" if min(scores) < 0 else "positive", "as no score has the other sign"
