"""The tables of `features`: the effects, what each feature promotes and what excites it, and each case in words."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, note_method, quoted
from circuiteval.engine import analyses
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.prompts import Tokens
from circuiteval.protocols.follow_ups.features.ablating import AblatedText
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, REPLY
from circuiteval.protocols.follow_ups.features.fit import LEAST_EXPLAINED
from circuiteval.protocols.framework.corpora import encode_texts, read_lines

TOKENS_BEFORE = 4  # enough to find a token in a long reply
MOST_SENTENCES = 20_000
PROMOTED = 5
EXAMPLES = 3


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


def feature_rows(tokenizer: Tokenizer, ablated: AblatedText, indices: np.ndarray) -> list[dict[str, Any]]:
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


def read_corpus(path: str | None, tokenizer: Tokenizer) -> tuple[list[str], list[Tokens]]:
    """Return the distinct sentences of the user's or the built-in corpus, and their tokens."""
    sentences = list(dict.fromkeys(read_lines(path, "cm1_corpus.txt")))
    if len(sentences) > MOST_SENTENCES:
        raise InputError(f"{path} has {len(sentences):,} sentences. Give {MOST_SENTENCES:,} at most.")
    encoded = encode_texts(sentences, tokenizer)
    if max(map(len, encoded)) < 2:
        raise InputError(f"Each line of {path} is a single token. Give whole sentences.")
    return sentences, encoded


def meanings(
    reader: "analyses.features.FeatureReader",
    sae: "analyses.sae_loading.Sae",
    tokenizer: Tokenizer,
    features: Sequence[int],
    survey: "analyses.features.Survey",
) -> pd.DataFrame:
    """Return a row for each feature. `corpus_share` is the share of sentences in which it is active."""
    promoted = reader.promoted(features, PROMOTED)
    if promoted is None:
        note_method("The residual stream doesn't end in a norm and the unembedding, so no promoted tokens are given.")
    columns = {
        "feature": features,
        "promotes": ""
        if promoted is None
        else [", ".join(repr(token_label(tokenizer, token)) for token in tokens) for tokens in promoted.tolist()],
        "corpus_share": (survey.peak > 0).mean(axis=0),
        "neuronpedia": [sae.link(feature) for feature in features],
    }
    return pd.DataFrame(columns)


def examples(
    tokenizer: Tokenizer, sentences: Sequence[str], features: Sequence[int], survey: "analyses.features.Survey"
) -> pd.DataFrame:
    """Return each feature's top sentences, each with the span of the token at which the feature is highest."""
    rows = []
    for column, feature in enumerate(features):
        peaks = survey.peak[:, column]
        for i in [i for i in np.argsort(-peaks, kind="stable")[:EXAMPLES] if peaks[i] > 0]:
            start, end = tokenizer.spans(sentences[i])[survey.peak_position[i, column]]
            rows.append(
                {"feature": feature, "activation": peaks[i], "sentence": sentences[i], "start": start, "end": end}
            )
    return pd.DataFrame(rows)
