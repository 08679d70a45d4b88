"""Seeded percentile intervals. A statistic is written once, for all resamples at a time.

1. Draw 2,000 resamples of the rows, with replacement: each row within its stratum, and together with its copies.
   The same rows and seed give the same resamples, which pairs the runs.
2. Hand the statistic a block of them as a `Resample`. A mean over every one is a single matrix product.
3. Take the 2.5th and the 97.5th percentile. There is no interval if more resamples are undefined than a tail holds,
   or if it leaves out the estimate itself: resampling then biases the statistic by more than the interval is wide.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from circuiteval.core.seeds import Stream, generator
from circuiteval.stats.sample import Sample

RESAMPLES = 2000
LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
CRITICAL = NormalDist().inv_cdf(1 - TAIL)  # 1.96
ABOUT_ZERO = 1e-6
ROUNDING = 1e-6  # relative; some statistics are summed in float32
CELLS_AT_ONCE = 2_000_000


class Resample:
    """A block of resamples of n rows. Whatever it computes has the resamples as its first axis."""

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts.astype(float)  # [resample, row]: how often each row was drawn
        self.sizes = self.counts.sum(axis=1)

    @classmethod
    def observed(cls, n: int) -> "Resample":
        """Return the one resample that holds every row once."""
        return cls(np.ones((1, n)))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return ((self.counts @ values).T / self.sizes).T

    def mean_where(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return each group's mean, as [resample, group]. The groups are the columns of a boolean [row, group]."""
        return ratio(self.counts @ (groups * values[:, None]), self.counts @ groups)

    def quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        """Return each resample's quantile, as `np.quantile` gives it for the rows that were drawn."""
        order = np.argsort(values)
        drawn = self.counts[:, order].cumsum(axis=1)
        place = share * (self.sizes - 1)
        below, above = (values[order][(drawn > at(place)[:, None]).argmax(axis=1)] for at in (np.floor, np.ceil))
        return below + (above - below) * (place % 1)


Statistic = Callable[[Resample], np.ndarray]  # NaN is undefined, and an infinity is unbounded
Interval = tuple[float, float]


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """Divide, and give NaN where the denominator is about 0."""
    return np.divide(top, np.where(np.abs(bottom) > ABOUT_ZERO, bottom, np.nan))


def observed(statistic: Statistic, n: int) -> float:
    return float(statistic(Resample.observed(n))[0])


def interval(statistic: Statistic, rows: Sample | int, seed: int) -> Interval | None:
    """Return the percentile interval of a statistic, or None if it has none."""
    sample = Sample.of(rows)
    values = resampled(statistic, sample, generator(seed, Stream.BOOTSTRAP))
    return around(observed(statistic, len(sample)), percentiles(values))


def resampled(
    statistic: Statistic, sample: Sample, rng: np.random.Generator, order: np.ndarray | None = None
) -> np.ndarray:
    """Return the statistic of each resample, or nothing if there are too few rows. `order` renumbers the clusters."""
    clusters = sample.clusters if order is None else order
    labels = sample.labels[np.unique(clusters, return_index=True)[1]]
    sizes = np.bincount(labels)
    n = len(labels)
    if sizes.max(initial=0) < 2:
        return np.empty(0)
    by_stratum = np.argsort(labels, kind="stable")
    starts = np.cumsum(sizes) - sizes
    block = max(1, CELLS_AT_ONCE // len(sample))
    parts = []
    for done in range(0, RESAMPLES, block):
        uniform = rng.random((min(block, RESAMPLES - done), n))
        drawn = by_stratum[starts[labels] + (uniform * sizes[labels]).astype(int)]
        counts = np.bincount((drawn + n * np.arange(len(drawn))[:, None]).ravel(), minlength=drawn.size)
        parts.append(statistic(Resample(counts.reshape(drawn.shape).take(clusters, axis=1))))
    return np.concatenate(parts)


def percentiles(values: np.ndarray, tail: float = TAIL) -> Interval | None:
    if not len(values) or np.isnan(values).mean() > TAIL:
        return None
    low, high = np.quantile(values[~np.isnan(values)], [tail, 1 - tail], method="nearest")
    return float(low), float(high)


def interval_of_least(estimates: Sequence[Callable[[float], Interval | None]]) -> Interval | None:
    """Return the interval of the least of several estimates, each of which gives its own for any tail.

    Resampling a minimum puts its interval too low where estimates tie. But the least true value lies below all lower
    ends only if it lies below its own, and the upper ends hold together by Bonferroni's correction.
    """
    plain = [each(TAIL) for each in estimates]
    corrected = [each(TAIL / len(estimates)) for each in estimates]
    if None in plain + corrected:
        return None
    return min(low for low, _ in filter(None, plain)), min(high for _, high in filter(None, corrected))


def around(value: float, ends: Interval | None) -> Interval | None:
    """Return the interval if it holds the value, allowing for rounding, and otherwise None."""
    slack = ROUNDING * max(1, abs(value)) if np.isfinite(value) else 0
    if ends is None or not ends[0] - slack <= value <= ends[1] + slack:
        return None
    return min(ends[0], value), max(ends[1], value)


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
