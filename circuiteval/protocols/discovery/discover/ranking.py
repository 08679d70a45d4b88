"""From scores to circuits: the best of each size, and how much that depends on the prompts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from circuiteval.circuits import Graph, Selection
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols.discovery.discover.split import FOLDS

RESAMPLES = 100


@dataclass(frozen=True)
class Candidates(ABC):
    """What a method finds: a score for each component, and a circuit of each size."""

    graph: Graph

    @property
    @abstractmethod
    def scores(self) -> np.ndarray:
        """One for each component, with helpful positive."""

    @property
    @abstractmethod
    def standard_errors(self) -> np.ndarray: ...

    @abstractmethod
    def resampled(self, size: int, seed: int) -> list[Selection]:
        """Return circuits that the method might equally have found at this size. Their overlap is its stability."""

    @property
    @abstractmethod
    def resampling(self) -> str:
        """Where the circuits of `resampled` come from, in words."""

    @cached_property
    def order(self) -> np.ndarray:
        """The components, strongest first."""
        return _strongest_first(self.scores)

    def best(self, size: int) -> Selection:
        """Return the circuit of the `size` strongest components, pruned."""
        return self.graph.select(self.order[:size]).pruned()


@dataclass(frozen=True)
class FoldScores(Candidates):
    """Scores that are means over prompts. They are kept as sums by fold, so that they can be resampled."""

    sums: np.ndarray  # [fold, component]
    prompts: np.ndarray  # [fold]: how many each has

    @cached_property
    def scores(self) -> np.ndarray:
        return self.sums.sum(axis=0, dtype=float) / self.prompts.sum()

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """The scores' standard errors, from their spread between the folds."""
        squares = sum((own - size * self.scores) ** 2 for own, size in zip(self.sums, self.prompts, strict=True))
        return np.sqrt(squares * len(self.sums) / (len(self.sums) - 1)) / self.prompts.sum()

    def resampled(self, size: int, seed: int) -> list[Selection]:
        """Return the circuits that the same size gives when the folds are drawn with replacement."""
        folds = len(self.sums)
        counts = generator(seed, Stream.STABILITY).multinomial(folds, np.full(folds, 1 / folds), RESAMPLES)
        orders = (_strongest_first(each @ self.sums) for each in counts.astype(self.sums.dtype))
        return [self.graph.select(order[:size]).pruned() for order in orders]

    @property
    def resampling(self) -> str:
        return f"{RESAMPLES} bootstrap resamples of the ranking prompts, drawn in up to {FOLDS} folds"


def jaccard_indices(circuits: Sequence[Selection]) -> np.ndarray:
    """Return each circuit's Jaccard index with each other one, as [circuit, other]. Two empty circuits have 0."""
    used = np.flatnonzero(np.logical_or.reduce([each.mask for each in circuits]))
    members = np.stack([each.mask[used] for each in circuits]).astype(np.float32)
    shared = (members @ members.T).astype(float)
    either = shared.diagonal()[:, None] + shared.diagonal() - shared
    return (shared / np.maximum(either, 1))[~np.eye(len(circuits), dtype=bool)].reshape(len(circuits), -1)


def _strongest_first(scores: np.ndarray) -> np.ndarray:
    """Sort by absolute score, since what works against the answer is part of the model's behaviour too."""
    return np.argsort(-np.abs(scores), kind="stable")
