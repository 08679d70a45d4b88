"""From scores to circuits: the best of each size, and how much those depend on the prompts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from circuiteval.circuits import Graph, Selection
from circuiteval.circuits.components import Positions
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.split import FOLDS
from circuiteval.stats import standard_error_of_folds

RESAMPLES = 100


class Scores(ABC):
    """What a method finds: a score for each candidate."""

    @property
    @abstractmethod
    def candidates(self) -> Candidates: ...

    @property
    @abstractmethod
    def scores(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def resampling(self) -> str:
        """What `redrawn` draws, in words. It is empty if that is nothing."""

    @abstractmethod
    def spread(self, indices: np.ndarray) -> str:
        """Say how far the Jaccard indices between the resamples' circuits vary."""

    @abstractmethod
    def redrawn(self, seed: int) -> Iterable[np.ndarray]:
        """Yield the scores that the method gives on each of some resamples of the ranking prompts."""

    @abstractmethod
    def table(self, chosen: np.ndarray) -> pd.DataFrame:
        """Return a row for each of these candidates, with its score."""

    @cached_property
    def order(self) -> np.ndarray:
        """The candidates, strongest first."""
        return strongest(self.scores, len(self.scores))

    def best(self, size: int) -> Selection:
        """Return the circuit of the `size` strongest candidates, pruned."""
        return self.candidates.select(self.order[:size]).pruned()

    def resampled(self, size: int, seed: int) -> list[np.ndarray]:
        """Return the candidates in the circuit that the same size gives on each resample."""
        chosen = (strongest(each, size) for each in self.redrawn(seed))
        return [self.candidates.held_by(self.candidates.select(each).pruned()) for each in chosen]


@dataclass(frozen=True)
class FoldScores(Scores):
    """Each candidate's mean score, with helpful positive. Sums by fold let it be resampled."""

    graph: Graph
    sums: np.ndarray  # [fold, candidate]
    prompts: np.ndarray  # [fold]: how many each has
    positions: Positions = ()

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.graph, self.positions)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.sums.sum(axis=0, dtype=float) / self.prompts.sum()

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """The scores' standard errors, from their spread between the folds."""
        return standard_error_of_folds(self.scores, self.sums, self.prompts)

    @property
    def resampling(self) -> str:
        return f"{RESAMPLES} bootstrap resamples of the ranking prompts, drawn in up to {FOLDS} folds"

    def spread(self, indices: np.ndarray) -> str:
        low, high = np.quantile(indices, [0.025, 0.975])
        return f"Between two resamples' circuits, 95% of the Jaccard indices lie from {low:.2f} to {high:.2f}."

    def fold_counts(self, seed: int, resamples: int) -> np.ndarray:
        """Return how often each resample draws each fold."""
        folds = len(self.sums)
        return generator(seed, Stream.STABILITY).multinomial(folds, np.full(folds, 1 / folds), resamples)

    def redrawn(self, seed: int) -> Iterable[np.ndarray]:
        return (each @ self.sums for each in self.fold_counts(seed, RESAMPLES).astype(self.sums.dtype))

    def table(self, chosen: np.ndarray) -> pd.DataFrame:
        return self.candidates.table(chosen).assign(
            score=self.scores[chosen], standard_error=self.standard_errors[chosen]
        )


def jaccard_indices(circuits: Sequence[np.ndarray]) -> np.ndarray:
    """Return each circuit's Jaccard index with each other one, as [circuit, other]. Two empty circuits have 0."""
    used = np.unique(np.concatenate(circuits))
    members = np.stack([np.isin(used, each) for each in circuits]).astype(np.float32)
    shared = (members @ members.T).astype(float)
    either = shared.diagonal()[:, None] + shared.diagonal() - shared
    return (shared / np.maximum(either, 1))[~np.eye(len(circuits), dtype=bool)].reshape(len(circuits), -1)


def strongest(scores: np.ndarray, size: int) -> np.ndarray:
    """Return the best by absolute score, since what works against the answer is part of the model's behaviour too."""
    weakness = -np.abs(scores)
    contenders = np.flatnonzero(weakness <= np.partition(weakness, size - 1)[size - 1])
    return contenders[np.argsort(weakness[contenders], kind="stable")[:size]]
