"""Wilson's intervals for a share of rows. Resampling would give 20 of 20 the interval [1, 1].

Rows that are alike count for fewer. Over prompts, copies do (Kish's effective number). Across templates, the share
counts as one of as many independent rows as would give it the jackknife's variance, as in Korn and Graubard's interval.
"""

import math

import numpy as np

from circuiteval.stats.bootstrap import CRITICAL, TAIL, Interval, Resample, Statistic
from circuiteval.stats.sample import Sample


class _Watched(Resample):
    """A resample that remembers the last mean that it took, and the values behind it."""

    latest: tuple[np.ndarray, np.ndarray] | None = None

    def mean(self, values: np.ndarray) -> np.ndarray:
        self.latest = super().mean(values), values
        return self.latest[0]


def is_share(statistic: Statistic, n: int) -> bool:
    """Tell whether a statistic is the plain mean of booleans, or of 0s and 1s. Zeros alone may be of any scale."""
    rows = _Watched(np.ones((1, n)))
    value = statistic(rows)
    if rows.latest is None or value is not rows.latest[0]:
        return False
    values = rows.latest[1]
    return values.dtype == bool or bool(np.isin(values, (0, 1)).all() and values.any())


def share_over_rows(share: float, sample: Sample) -> Interval:
    return _wilson(share, _effective_rows(sample), CRITICAL)


def share_across_families(share: float, sample: Sample, left_out: np.ndarray) -> Interval | None:
    """Return Wilson's interval across templates. `left_out` is the share without each family."""
    from scipy.special import stdtrit

    if not len(left_out):
        return None
    freedom = len(left_out) - 1
    n = _effective_rows(sample)
    if (variance := freedom * left_out.var()) * n > share * (1 - share):
        n = share * (1 - share) / variance
    return _wilson(share, n, float(stdtrit(freedom, 1 - TAIL)))


def _effective_rows(sample: Sample) -> float:
    return len(sample) ** 2 / float((np.bincount(sample.clusters) ** 2).sum())


def _wilson(share: float, n: float, critical: float) -> Interval:
    """Return Wilson's interval. SciPy's takes only whole numbers of rows, and only the normal quantile."""
    weight = critical**2 / n
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin
