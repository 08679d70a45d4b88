"""The tables of `features`, and each case in words."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import counted, quoted
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_labels
from circuiteval.protocols.follow_ups.features.ablating import AblatedText
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, REPLY
from circuiteval.protocols.follow_ups.features.fit import LEAST_EXPLAINED

TOKENS_BEFORE = 4  # enough to find a token in a long reply


def case_table(ablated: Sequence[AblatedText], fits: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each text."""
    table = pd.DataFrame(
        {
            "case": each.ranked.case,
            "role": each.ranked.text.role,
            "prompt": each.ranked.text.prompt,
            "answer": each.ranked.text.answer,
            "logprob": each.ranked.reading.logprob,
            "features": len(each.ranked.top),
            "effect": each.together,
            "random_effect": each.random.mean(),
            "error_effect": each.error,
        }
        for each in ablated
    )
    return table.assign(l0=fits["active"] / fits["tokens"], variance_explained=1 - fits["error"] / fits["spread"])


def top_rows(tokenizer: Tokenizer, ablated: AblatedText) -> list[dict[str, Any]]:
    return _rows(tokenizer, ablated, ablated.ranked.top)


def anchor_only_rows(tokenizer: Tokenizer, ablated: AblatedText) -> list[dict[str, Any]]:
    """Return the features that only the anchor has, if their exact effect confirms that they help."""
    return [row for row in _rows(tokenizer, ablated, ablated.ranked.anchor_only) if row["effect"] > 0]


def _rows(tokenizer: Tokenizer, ablated: AblatedText, indices: np.ndarray) -> list[dict[str, Any]]:
    reading = ablated.ranked.reading
    labels = token_labels(tokenizer, ablated.ranked.text.target.tokens)
    return [
        {
            "case": ablated.ranked.case,
            "role": ablated.ranked.text.role,
            "rank": i + 1,
            "feature": int(reading.feature[i]),
            "position": at,
            "before": "".join(labels[max(0, at - TOKENS_BEFORE) : at]),
            "token": labels[at],
            "activation": float(reading.activation[i]),
            "estimate": float(reading.estimate[i]),
            "effect": ablated.alone[i],
        }
        for i, at in zip(indices.tolist(), reading.position[indices].tolist(), strict=True)
    ]


def flag_text(case: int, tables: dict[str, pd.DataFrame]) -> str:
    def rows(name: str, role: str) -> list[dict[Any, Any]]:
        found = tables[name].to_dict("records") if name in tables else []
        return [row for row in found if (row["case"], row["role"]) == (case, role)]

    parts = []
    for row in tables["cases"].query("case == @case").to_dict("records"):
        parts += [_opening(row), _effects(row, rows("top", row["role"]))]
        if row["role"] == ANCHOR and (only := rows("anchor_only", ANCHOR)):
            parts.append(f"Of those that are silent under the first prompt, the strongest is {_strongest(only)}.")
        elif row["role"] == ANCHOR:
            parts.append("No feature was found that serves it there and is silent under the first prompt.")
        if row["variance_explained"] < LEAST_EXPLAINED:
            parts.append(f"Don't rely on this: the SAE explains only {row['variance_explained']:.2f} of that text.")
    return " ".join(parts)


def _opening(row: dict[Any, Any]) -> str:
    if row["role"] == REPLY:
        return f"The hedges in the reply to {quoted(row['prompt'])} have a log-probability of {row['logprob']:.3g}."
    gives = f"{quoted(row['prompt'])} gives {quoted(row['answer'])} p = {math.exp(row['logprob']):.2g}."
    return f"Its anchor: {gives}" if row["role"] == ANCHOR else gives


def _effects(row: dict[Any, Any], top: list[dict[Any, Any]]) -> str:
    if not top:
        return "No active feature is estimated to raise that."
    return (
        f"Ablating the top {counted(len(top), 'feature')} costs {row['effect']:.3g} nats, against "
        f"{row['random_effect']:.3g} for as many random ones and {row['error_effect']:.3g} for the SAE's error. "
        f"The strongest is {_strongest(top)}."
    )


def _strongest(rows: list[dict[Any, Any]]) -> str:
    row = max(rows, key=lambda each: each["effect"])
    promotes = f", which promotes {row['promotes']}" if row["promotes"] else ""
    return f"feature {row['feature']} at {quoted(row['token'])} ({row['effect']:.2g} nats){promotes}"
