"""Choosing which of a text's active features to ablate, and measuring what that costs its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuiteval.core.seeds import named_generator
from circuiteval.engine import analyses
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, Case, CaseText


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


@dataclass(frozen=True)
class AblatedText:
    """The log-probability that a text's answer loses under each ablation."""

    ranked: RankedText
    alone: dict[int, float]  # by each chosen feature
    together: float  # by the top ones
    random: np.ndarray  # by each random set
    error: float  # by the SAE's error, which no feature explains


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


def ablate(reader: "analyses.features.FeatureReader", ranked: RankedText, random_sets: int, seed: int) -> AblatedText:
    """Ablate each chosen feature alone, the top ones together, each random set, and the SAE's error."""
    singles = list(ranked.chosen[:, None])
    effects = reader.effects(ranked.reading, [*singles, ranked.top, *_random_sets(ranked, random_sets, seed)])
    alone = dict(zip(ranked.chosen.tolist(), effects[: len(singles)].tolist(), strict=True))
    together = float(effects[len(singles)])
    random = effects[len(singles) + 1 :]
    return AblatedText(ranked, alone, together, random, reader.error_effect(ranked.reading))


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
