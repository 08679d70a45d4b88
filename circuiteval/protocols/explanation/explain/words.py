"""From a row of figures to how it acts on the answer, and to a sentence. A sentence never gives a purpose."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from circuiteval.core.positions import END, OTHER

SMALLEST_EFFECT = 0.01  # of the full model's LD
DIRECT_SHARE = 0.5  # of the effect, which a direct effect must reach
SMALLEST_ATTENTION = 0.1

Row = Mapping[Any, Any]
Action = Literal["raises_directly", "lowers_directly", "raises", "lowers", "little"]
ACTIONS: dict[Action, str] = {
    "raises_directly": "raises the answer directly",
    "lowers_directly": "lowers the answer directly",
    "raises": "raises the answer through later layers",
    "lowers": "lowers the answer through later layers",
    "little": "has little or no effect on the answer",
}


def action_of(row: Row, full_ld: float) -> Action:
    """Return how a node or a group acts on the answer."""
    if _is_clear(row, "direct_effect", full_ld) and abs(row["direct_effect"]) >= DIRECT_SHARE * abs(row["effect"]):
        return "raises_directly" if row["direct_effect"] > 0 else "lowers_directly"
    if _is_clear(row, "effect", full_ld):
        return "raises" if row["effect"] > 0 else "lowers"
    return "little"


def _is_clear(row: Row, name: str, full_ld: float) -> bool:
    """Tell whether an effect's interval leaves out 0, and it is large enough to speak of."""
    return (row[f"{name}_low"] > 0 or row[f"{name}_high"] < 0) and abs(row[name]) >= SMALLEST_EFFECT * abs(full_ld)


def attended(row: Row) -> str:
    """Return the position that it attends to, or nothing if even that one gets little."""
    return row["attends_to"] if row["attention"] >= SMALLEST_ATTENTION else ""


def sentence(row: Row) -> str:
    """Return a sentence such as `At END, attends to IO (0.82) and raises the answer directly.`"""
    action = ACTIONS[row["action"]]
    if math.isnan(row["direct_effect"]):
        action = action.removesuffix(" through later layers")
    if row["action"].endswith("directly") and row["position"] != END:
        action = f"moves LD most, but at {END} it {action}"  # only what is written there reaches the logits
    attends = ""
    if position := attended(row):
        attends = f"attends to {_tokens(position)} ({row['attention']:.2f}) and "
    elif row["attends_to"]:
        attends = f"gives no position much attention (at most {row['attention']:.2f}) and "
    return f"At {_tokens(row['position'])}, {attends}{action}."


def _tokens(position: str) -> str:
    return "the unnamed tokens" if position == OTHER else position
