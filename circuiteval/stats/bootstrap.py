"""Seeded percentile intervals. A statistic is written once, for all resamples at a time.

1. Draw 2,000 resamples of the n rows, with replacement and each row within its stratum. The same n and seed give
   the same resamples, which pairs the runs.
2. Hand the statistic a block of them as a `Resample`. A mean over every one is a single matrix product.
3. Take the 2.5th and the 97.5th percentile. There is no interval if more resamples are undefined than a tail holds.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from circuiteval.core.seeds import Stream, generator

RESAMPLES = 2000
LEVEL = 0.95
ABOUT_ZERO = 1e-6
CELLS_AT_ONCE = 2_000_000


class Resample:
    """Resamples of n rows. What it computes has the resamples as its first axis."""

    def __init__(self, index: np.ndarray) -> None:
        self.index = index

    @classmethod
    def observed(cls, n: int) -> "Resample":
        """The rows as they are."""
        return cls(np.arange(n)[None])

    @cached_property
    def counts(self) -> np.ndarray:
        """[resample, row]: how often each row was drawn."""
        resamples, n = self.index.shape
        flat = (self.index + n * np.arange(resamples)[:, None]).ravel()
        return np.bincount(flat, minlength=resamples * n).reshape(resamples, n).astype(float)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.counts @ values / len(values)

    def mean_where(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """[resample, group], for groups given as the columns of a boolean [row, group]."""
        return ratio(self.counts @ (groups * values[:, None]), self.counts @ groups)

    def take(self, values: np.ndarray) -> np.ndarray:
        return values[self.index]


Statistic = Callable[[Resample], np.ndarray]  # NaN is undefined, and an infinity is unbounded
Interval = tuple[float, float]


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """NaN where the denominator is about 0."""
    return np.divide(top, np.where(np.abs(bottom) > ABOUT_ZERO, bottom, np.nan))


def observed(statistic: Statistic, n: int) -> float:
    return float(statistic(Resample.observed(n))[0])


def interval(statistic: Statistic, n: int, seed: int, strata: np.ndarray | None = None) -> Interval | None:
    labels = np.zeros(n, dtype=int) if strata is None else np.unique(strata, return_inverse=True)[1]
    sizes = np.bincount(labels)
    if sizes.max(initial=0) < 2:
        return None
    rng = generator(seed, Stream.BOOTSTRAP)
    by_stratum, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    block = max(1, CELLS_AT_ONCE // n)
    parts = []
    for done in range(0, RESAMPLES, block):
        uniform = rng.random((min(block, RESAMPLES - done), n))
        parts.append(statistic(Resample(by_stratum[starts[labels] + (uniform * sizes[labels]).astype(int)])))
    values = np.concatenate(parts)
    tail = (1 - LEVEL) / 2
    if np.isnan(values).mean() > tail:
        return None
    low, high = np.quantile(values[~np.isnan(values)], [tail, 1 - tail], method="nearest")
    return float(low), float(high)


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
