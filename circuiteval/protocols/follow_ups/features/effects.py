"""Choosing a text's features and ablating them: what that costs its answer, and what each feature stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import note_method
from circuiteval.core.seeds import named_generator
from circuiteval.engine import analyses
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, PROMPT, REPLY, Case, CaseText

TOKENS_BEFORE = 4  # enough to find a token in a long reply
PROMOTED = 5
EXAMPLES = 3


@dataclass(frozen=True)
class RankedText:
    """A text with its features of highest estimated effect, as indices into the reading's active features."""

    case: int
    text: CaseText
    reading: "analyses.features.Reading"
    top: np.ndarray
    anchor_only: np.ndarray  # for an anchor: the top ones of those that are inactive under the prompt

    @property
    def chosen(self) -> np.ndarray:
        return np.union1d(self.top, self.anchor_only)


def rank(reader: "analyses.features.FeatureReader", cases: Sequence[Case], top: int) -> list[RankedText]:
    """Choose the `top` features that are estimated to raise each text's answer most."""
    ranked = []
    for number, case in enumerate(cases, 1):
        readings = [reader.read(text.target) for text in case.texts]
        for text, reading in zip(case.texts, readings, strict=True):
            helpful = np.flatnonzero(reading.estimate > 0)
            silent = ~np.isin(reading.feature[helpful], readings[0].feature) & (text.role == ANCHOR)
            ranked.append(RankedText(number, text, reading, helpful[:top], helpful[silent][:top]))
    return ranked


def ablate(
    context: RunContext,
    findings: Findings,
    reader: "analyses.features.FeatureReader",
    ranked: Sequence[RankedText],
    random_sets: int,
) -> dict[str, list[dict[str, Any]]]:
    """Ablate each chosen feature alone, the top ones together, each random set, and the SAE's error.

    Report the mean log-probability that the answers lose, and return the rows of the tables by their names.
    """
    rows: dict[str, list[dict[str, Any]]] = {"cases": [], "top": [], "anchor_only": []}
    controls = {}  # by case and role, the effect of each random set
    for each in ranked:
        singles = list(each.chosen[:, None])
        effects = reader.effects(each.reading, [*singles, each.top, *_random_sets(each, random_sets, context.seed)])
        alone = dict(zip(each.chosen.tolist(), effects[: len(singles)].tolist(), strict=True))
        controls[each.case, each.text.role] = random = effects[len(singles) + 1 :]
        row = {"case": each.case, "role": each.text.role, "prompt": each.text.prompt, "answer": each.text.answer}
        row |= {"logprob": each.reading.logprob, "features": len(each.top), "effect": float(effects[len(singles)])}
        rows["cases"].append(row | {"random_effect": random.mean(), "error_effect": reader.error_effect(each.reading)})
        rows["top"] += _feature_rows(context.tokenizer, each, each.top.tolist(), alone)
        # A feature counts as the anchor's alone only if its exact effect confirms the estimate.
        confirmed = [i for i in each.anchor_only.tolist() if alone[i] > 0]
        rows["anchor_only"] += _feature_rows(context.tokenizer, each, confirmed, alone)

    for stem, role in (("features.", PROMPT), ("features.hedge_", REPLY)):
        own = [row for row in rows["cases"] if row["role"] == role]
        if len(own) == 1:  # only the control then has an interval, over its random sets
            findings.exact(f"{stem}effect", own[0]["effect"])
            findings.mean(f"{stem}random_effect", controls[own[0]["case"], role])
            findings.exact(f"{stem}error_effect", own[0]["error_effect"])
        elif own:
            for name in ("effect", "random_effect", "error_effect"):
                findings.mean(stem + name, np.array([row[name] for row in own]))
    return rows


def _random_sets(ranked: RankedText, count: int, seed: int) -> list[np.ndarray]:
    """Draw sets with as many active features at each token as the top set has, since some tokens matter far more."""
    position = ranked.reading.position
    # Seeded by the text, so that a case's figures don't depend on the other cases.
    rng = named_generator(seed, "features", ranked.text.target.tokens)
    pools = [
        (sorted(np.flatnonzero(position == at).tolist(), key=ranked.reading.feature.__getitem__), int(n))
        for at, n in zip(*np.unique(position[ranked.top], return_counts=True), strict=True)
    ]
    return [np.array([i for pool, n in pools for i in rng.sample(pool, n)], dtype=int) for _ in range(count)]


def _feature_rows(
    tokenizer: Tokenizer, ranked: RankedText, indices: list[int], effects: dict[int, float]
) -> list[dict[str, Any]]:
    reading = ranked.reading
    labels = token_labels(tokenizer, ranked.text.target.tokens)
    return [
        {
            "case": ranked.case,
            "role": ranked.text.role,
            "rank": i + 1,
            "feature": int(reading.feature[i]),
            "position": at,
            "before": "".join(labels[max(0, at - TOKENS_BEFORE) : at]),
            "token": labels[at],
            "activation": float(reading.activation[i]),
            "estimate": float(reading.estimate[i]),
            "effect": effects[i],
        }
        for i, at in zip(indices, reading.position[indices].tolist(), strict=True)
    ]


def promoted_tokens(
    tokenizer: Tokenizer, reader: "analyses.features.FeatureReader", features: Sequence[int]
) -> list[str]:
    """Return, for each feature, the tokens whose logits it raises most, as one text."""
    if (promoted := reader.promoted(features, PROMOTED)) is None:
        note_method("The residual stream doesn't end in a norm and the unembedding, so no promoted tokens are given.")
        return [""] * len(features)
    return [", ".join(repr(token_label(tokenizer, token)) for token in tokens) for tokens in promoted.tolist()]


def examples(
    tokenizer: Tokenizer, sentences: Sequence[str], features: Sequence[int], survey: "analyses.features.Survey"
) -> pd.DataFrame:
    """Return each feature's top sentences, each with the span of the token at which the feature is highest."""
    rows = []
    for column, feature in enumerate(features):
        peaks = survey.peak[:, column]
        for i in [i for i in np.argsort(-peaks, kind="stable")[:EXAMPLES] if peaks[i] > 0]:
            start, end = tokenizer.spans(sentences[i])[survey.peak_position[i, column]]
            rows.append((feature, peaks[i], sentences[i], start, end))
    return pd.DataFrame(rows, columns=["feature", "activation", "sentence", "start", "end"])
