"""From scores to circuits: the best of each size, the size that is taken, and how much that depends on the prompts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from circuiteval.circuits import Graph, Selection
from circuiteval.circuits.components import Positions
from circuiteval.core import note
from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts import OTHER
from circuiteval.protocols import RunContext, RunKind
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.split import FOLDS
from circuiteval.protocols.framework.runs import normalized
from circuiteval.stats import observed, with_interval

RESAMPLES = 100
LARGEST_SIZE = 200_000  # more edges wouldn't fit into a YAML file that can be read back
GRID = sorted({math.ceil(step * 10**power) for power in range(6) for step in (1, 1.5, 2, 3, 5, 7)})
CURVE_BEYOND = 5  # the curve ends at this many times the chosen size


@dataclass(frozen=True)
class FoldScores:
    """What a method finds: each candidate's mean score, with helpful positive. Sums by fold let it be resampled."""

    graph: Graph
    sums: np.ndarray  # [fold, candidate]
    prompts: np.ndarray  # [fold]: how many each has
    positions: Positions = ()

    resampling = f"{RESAMPLES} bootstrap resamples of the ranking prompts, drawn in up to {FOLDS} folds"

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.graph, self.positions)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.sums.sum(axis=0, dtype=float) / self.prompts.sum()

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """The scores' standard errors, from their spread between the folds."""
        squares = sum((own - size * self.scores) ** 2 for own, size in zip(self.sums, self.prompts, strict=True))
        return np.sqrt(squares * len(self.sums) / (len(self.sums) - 1)) / self.prompts.sum()

    @cached_property
    def order(self) -> np.ndarray:
        """The candidates, strongest first."""
        return _strongest(self.scores, len(self.scores))

    def table(self, chosen: np.ndarray) -> pd.DataFrame:
        """Return a row for each of these candidates, with its score."""
        return self.candidates.table(chosen).assign(
            score=self.scores[chosen], standard_error=self.standard_errors[chosen]
        )

    def best(self, size: int) -> Selection:
        """Return the circuit of the `size` strongest candidates, pruned."""
        return self.candidates.select(self.order[:size]).pruned()

    def resampled(self, size: int, seed: int) -> list[np.ndarray]:
        """Return the candidates in the circuits that the same size gives when the folds are drawn with replacement."""
        folds = len(self.sums)
        counts = generator(seed, Stream.STABILITY).multinomial(folds, np.full(folds, 1 / folds), RESAMPLES)
        chosen = (_strongest(each @ self.sums, size) for each in counts.astype(self.sums.dtype))
        return [self.candidates.held_by(self.candidates.select(each).pruned()) for each in chosen]


def jaccard_indices(circuits: Sequence[np.ndarray]) -> np.ndarray:
    """Return each circuit's Jaccard index with each other one, as [circuit, other]. Two empty circuits have 0."""
    used = np.unique(np.concatenate(circuits))
    members = np.stack([np.isin(used, each) for each in circuits]).astype(np.float32)
    shared = (members @ members.T).astype(float)
    either = shared.diagonal()[:, None] + shared.diagonal() - shared
    return (shared / np.maximum(either, 1))[~np.eye(len(circuits), dtype=bool)].reshape(len(circuits), -1)


def _strongest(scores: np.ndarray, size: int) -> np.ndarray:
    """Return the best by absolute score, since what works against the answer is part of the model's behaviour too."""
    weakness = -np.abs(scores)
    contenders = np.flatnonzero(weakness <= np.partition(weakness, size - 1)[size - 1])
    return contenders[np.argsort(weakness[contenders], kind="stable")[:size]]


def smallest_faithful(seen: RunContext, scores: FoldScores, within: float) -> tuple[int, str]:
    """Return the smallest size on the grid that is faithful, or else the nearest, and a sentence that says which."""
    gaps = {}
    near = f"a faithfulness within {within:g} of 1 on the ranking prompts"
    for size in _grid(scores):
        (runs,) = seen.runs([scores.best(size)], RunKind.CIRCUIT)
        gaps[size] = abs(1 - observed(partial(normalized, runs), len(seen.prompts)))
        if gaps[size] <= within:
            return size, f"That was the smallest size on a grid with {near}."
    nearest = min(gaps, key=lambda size: (not scores.best(size), gaps[size]))
    none = f"No size up to {max(gaps):,} {scores.candidates.plural} had {near}, so the nearest, {nearest:,}, was taken."
    remedy = "Try another protocol.method or ablation."
    if scores.positions and not scores.candidates.covers_all_tokens:
        remedy = f"Everything is ablated at the tokens that protocol.positions leaves out, so add {OTHER} to it."
    note(f"{none} {remedy}")
    return nearest, none


def curve(sides: Mapping[str, RunContext], scores: FoldScores, chosen: int) -> pd.DataFrame:
    """Return a table of faithfulness by size, for each side that has prompts."""
    sizes = sorted({chosen, *(size for size in _grid(scores) if size <= CURVE_BEYOND * chosen)})
    circuits = [scores.best(size) for size in sizes]
    return pd.DataFrame(
        {"prompts": name, "size": size, "after_pruning": circuit.pairs, "chosen": size == chosen}
        | with_interval("f", partial(normalized, runs), side.sample, side.seed, side.undefined_reason)
        for name, side in sides.items()
        if side.prompts
        for size, circuit, runs in zip(sizes, circuits, side.runs(circuits, RunKind.CIRCUIT), strict=True)
    )


def note_crossing(points: pd.DataFrame, within: float) -> None:
    """Warn of a curve that only passes through 1, since its circuit is a balance of errors."""
    chosen = points[points["chosen"]].iloc[0]
    beyond = points[(points["size"] > chosen["size"]) & (points["f_low"] > 1 + within)]
    if abs(1 - chosen["f"]) <= within and len(beyond):
        highest = beyond.nlargest(1, "f").iloc[0]
        note(
            f"Larger circuits overshoot the model ({highest['f']:.2f} at size {highest['size']:,}). So the curve only "
            "passes through 1 here: this circuit lacks parts of the model that help the answer, and parts against it."
        )


def _grid(scores: FoldScores) -> list[int]:
    """Return the sizes to try, up to half of the candidates. All would always be faithful, and explain nothing."""
    return [size for size in GRID if size <= min(max(1, len(scores.candidates) // 2), LARGEST_SIZE)]
