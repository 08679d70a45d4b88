"""Which of a text's active features are ablated, and what that costs its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuiteval.core.seeds import named_generator
from circuiteval.engine import analyses
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, Case, Text


@dataclass(frozen=True)
class Ranked:
    """`top` and `anchor_only` are indices of the reading's active features."""

    case: int
    text: Text
    reading: "analyses.features.Reading"
    top: np.ndarray
    anchor_only: np.ndarray  # of an anchor: the top ones among those that are silent under the prompt

    @property
    def chosen(self) -> np.ndarray:
        return np.union1d(self.top, self.anchor_only)


@dataclass(frozen=True)
class Ablated:
    """The log-probability that is lost."""

    ranked: Ranked
    alone: dict[int, float]  # by each chosen feature
    together: float  # by the top ones
    random: np.ndarray  # by each random set
    error: float  # by the SAE's error, which no feature explains


def rank(reader: "analyses.features.FeatureReader", cases: Sequence[Case], top: int) -> list[Ranked]:
    ranked = []
    for number, case in enumerate(cases, 1):
        readings = [reader.read(text.scored) for text in case.texts]
        for text, reading in zip(case.texts, readings, strict=True):
            serving = np.flatnonzero(reading.estimate > 0)
            silent = ~np.isin(reading.feature[serving], readings[0].feature) & (text.role == ANCHOR)
            ranked.append(Ranked(number, text, reading, serving[:top], serving[silent][:top]))
    return ranked


def ablate(reader: "analyses.features.FeatureReader", ranked: Ranked, random_sets: int, seed: int) -> Ablated:
    singles = list(ranked.chosen[:, None])
    effects = reader.effects(ranked.reading, [*singles, ranked.top, *_random_sets(ranked, random_sets, seed)])
    alone = dict(zip(ranked.chosen.tolist(), effects[: len(singles)].tolist(), strict=True))
    together, random = float(effects[len(singles)]), effects[len(singles) + 1 :]
    return Ablated(ranked, alone, together, random, reader.error_effect(ranked.reading))


def _random_sets(ranked: Ranked, count: int, seed: int) -> list[np.ndarray]:
    """Each takes as many of a token's active features as the top ones do, since some tokens matter far more."""
    position = ranked.reading.position
    # Seeded by the text, so that a case's figures don't depend on the other cases.
    rng = named_generator(seed, "features", ranked.text.scored.tokens)
    pools = [
        (sorted(np.flatnonzero(position == at).tolist(), key=ranked.reading.feature.__getitem__), int(n))
        for at, n in zip(*np.unique(position[ranked.top], return_counts=True), strict=True)
    ]
    return [np.array([i for pool, n in pools for i in rng.sample(pool, n)], dtype=int) for _ in range(count)]
