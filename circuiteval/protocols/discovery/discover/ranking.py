"""From the folds' scores to circuits: the best of a size, and how much that depends on the prompts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from circuiteval.circuits import Graph, Selection
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine import analyses
from circuiteval.engine.intervention import FULL, Intervention, RunKind
from circuiteval.protocols import RunContext
from circuiteval.protocols.discovery.discover.settings import Settings
from circuiteval.protocols.discovery.discover.split import folds_of

RESAMPLES = 100


@dataclass(frozen=True)
class FoldScores:
    graph: Graph
    sums: np.ndarray  # [fold, component], with helpful positive
    prompts: np.ndarray  # [fold]: how many each has

    @cached_property
    def means(self) -> np.ndarray:
        return self.sums.sum(axis=0, dtype=float) / self.prompts.sum()

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """Of the means, from their spread between the folds."""
        squares = sum((own - size * self.means) ** 2 for own, size in zip(self.sums, self.prompts, strict=True))
        return np.sqrt(squares * len(self.sums) / (len(self.sums) - 1)) / self.prompts.sum()

    @cached_property
    def order(self) -> np.ndarray:
        return _strongest_first(self.means)

    def best(self, size: int) -> Selection:
        return self.graph.select(self.order[:size]).pruned()

    def resampled(self, size: int, seed: int) -> list[Selection]:
        """The circuits that the same size gives when the folds are drawn with replacement."""
        folds = len(self.sums)
        counts = generator(seed, Stream.STABILITY).multinomial(folds, np.full(folds, 1 / folds), RESAMPLES)
        orders = (_strongest_first(each @ self.sums) for each in counts.astype(self.sums.dtype))
        return [self.graph.select(order[:size]).pruned() for order in orders]


def fold_scores(context: RunContext, settings: Settings) -> FoldScores:
    graph = context.graph
    runner = context.runner
    objective = settings.objective
    folds = folds_of(context.prompts, context.seed)
    if settings.method == "exact":
        knockouts = [Intervention(RunKind.KNOCKOUT, graph.select([i])) for i in range(len(graph))]
        full, *knocked = map(objective.gain, runner.run([FULL, *knockouts], objective.readout))
        sums = np.stack([np.bincount(folds, full - each) for each in knocked], axis=1)
    else:
        sums = analyses.gradients.attribute(context.engine, runner, objective, np.arange(len(folds)), folds)
    return FoldScores(graph, sums, np.bincount(folds))


def jaccard_indices(circuits: list[Selection]) -> np.ndarray:
    """[circuit, other circuit]: shared members over all members. Two empty circuits share nothing."""
    used = np.flatnonzero(np.logical_or.reduce([each.mask for each in circuits]))
    members = np.stack([each.mask[used] for each in circuits]).astype(np.float32)
    shared = (members @ members.T).astype(float)
    either = shared.diagonal()[:, None] + shared.diagonal() - shared
    return (shared / np.maximum(either, 1))[~np.eye(len(circuits), dtype=bool)].reshape(len(circuits), -1)


def _strongest_first(scores: np.ndarray) -> np.ndarray:
    """By absolute score: what works against the answer is part of the model's behaviour too."""
    return np.argsort(-np.abs(scores), kind="stable")
