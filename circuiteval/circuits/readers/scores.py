"""Scores from a file to a `Ranking`, with the sign settled and stated."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import TypeVar

from circuiteval.circuits import Edge, Node, Ranking, Wiring
from circuiteval.core import InputError, shown

SIGNS = {"positive": 1, "negative": -1}
NUMBER = re.compile(r"[+-]?([0-9]++[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
ASK_FOR_SIGN = "Set circuit.helpful=positive or circuit.helpful=negative: the sign of what helps the task."

Scored = TypeVar("Scored", Node, Edge)


def parse_scores(typed: Mapping[Scored, object]) -> dict[Scored, float]:
    """Takes a decimal comma where the other scores show that it isn't a thousands separator."""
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


def signed_ranking(scores: Mapping[Node, float], what: str, helpful: str, because: str) -> Ranking:
    return Ranking(
        {node: SIGNS[helpful] * score + 0.0 for node, score in scores.items()},  # + 0.0 turns -0.0 into 0.0
        _convention(what, "nodes", helpful, because),
    )


def signed_wiring(wiring: Wiring, what: str, helpful: str, because: str) -> Wiring:
    assert wiring.scores is not None
    return replace(
        wiring, scores=SIGNS[helpful] * wiring.scores + 0.0, convention=_convention(what, "edges", helpful, because)
    )


def _convention(what: str, scored: str, helpful: str, because: str) -> str:
    turned = "The sign was turned." if helpful == "negative" else "The sign was kept."
    return f"{what}. Helpful {scored} score {helpful} in the file, {because}. {turned}"


def listed_ranking(scores: Mapping[Node, float], helpful: str | None) -> tuple[Ranking, tuple[str, ...]]:
    """The ranking, and its caveats, for scores that come with nothing that tells their sign."""
    what = "The file's node scores"
    if helpful:
        return signed_ranking(scores, what, helpful, "as circuit.helpful says"), ()
    if sum(scores.values()) <= 0 or max(scores.values()) < -min(scores.values()):
        raise InputError(f"The largest scores aren't positive, so their sign is in doubt. {ASK_FOR_SIGN}")
    caveat = f"The file doesn't say which sign helps, and a high score was taken as helpful. {ASK_FOR_SIGN}"
    return signed_ranking(scores, what, "positive", "it is assumed, as the largest scores are"), (caveat,)
