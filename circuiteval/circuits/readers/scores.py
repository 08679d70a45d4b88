"""A file's scores as numbers, signed so that helpful is positive, with a sentence that says how."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import TypeVar

from circuiteval.circuits.circuit import NodeRanking
from circuiteval.circuits.components import Edge, Node, Wiring
from circuiteval.core import InputError, shown

SIGNS = {"positive": 1, "negative": -1}
NUMBER = re.compile(r"[+-]?([0-9]++[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
SUMMED = "Each node's score is the sum over its outgoing edges, in the circuit or not"

Component = TypeVar("Component", Node, Edge)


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
