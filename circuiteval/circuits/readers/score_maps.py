"""Bare mappings of nodes or edges to their scores."""

import re
from collections.abc import Mapping
from decimal import Decimal
from statistics import mean
from typing import Any

from circuiteval.circuits.readers.scores import NUMBER
from circuiteval.circuits.readers.spelling import INDEX, as_flag, is_edge, is_stream_end, match_node

LAYER_AND_HEAD = re.compile(rf"{INDEX}[-_]{INDEX}")  # as Retrieval_Head names a head


def keys_for_scores(data: Mapping[Any, Any]) -> dict[str, Any] | None:
    """Return the keys of a circuit file that say the same, or None if the mapping holds neither scores nor marks."""
    if all(map(is_edge, data)):
        members = "edges"
        named = dict(data)
    else:
        members = "nodes"
        named = {_as_node(key): value for key, value in data.items()}
        if len(named) < len(data) or not all(is_stream_end(key) or match_node(key) for key in named):
            return None
    if None not in map(as_flag, named.values()):
        return {members: [key for key, value in named.items() if as_flag(value)]}
    scores = {key: _mean(value) for key, value in named.items()}
    if members == "edges":
        return {"edges": list(scores), "scores": scores}
    return {"scores": scores} if all(map(_is_number, scores.values())) else None


def _as_node(key: object) -> str:
    found = LAYER_AND_HEAD.fullmatch(str(key))
    return f"L{found[1]}H{found[2]}" if found else str(key)


def _mean(value: object) -> object:
    """Average a list of scores, such as one for each prompt. Return anything else as it is."""
    if isinstance(value, list) and value and all(map(_is_number, value)):
        return float(mean(Decimal(str(each)) for each in value))
    return value


def _is_number(value: object) -> bool:
    return bool(NUMBER.fullmatch(str(value)))
