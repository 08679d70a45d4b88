"""Intervals across templates. Prompts of one sentence frame are alike, so the frames are what was really drawn.

1. Leave out each of the G families of templates in turn, and take the statistic of the rest.
2. Its variance is (G − 1) / G times the sum of those values' squared distances from their mean.
3. The interval is the estimate ± t(0.975, G − 1) standard errors.

This holds for means and for continuous functions of means, but not for quantiles, ranks or counts.
"""

import numpy as np

from circuiteval.stats.bootstrap import CELLS_AT_ONCE, RESAMPLES, TAIL, Interval, Resample, Statistic
from circuiteval.stats.sample import Sample

MIN_FAMILIES = 5


def left_out(statistic: Statistic, sample: Sample) -> np.ndarray:
    """Return the statistic without each family, in the order of their names, or nothing if there are too few."""
    if sample.families is None or sample.n_families < MIN_FAMILIES:
        return np.empty(0)
    # Thousands of families are left out several at a time, which is as valid and keeps the cost linear.
    family = np.unique(sample.families, return_inverse=True)[1] % RESAMPLES
    every = np.arange(family.max() + 1)
    blocks = np.array_split(every, min(len(every), -(-len(every) * len(sample) // CELLS_AT_ONCE)))
    return np.concatenate([statistic(Resample(family != block[:, None])) for block in blocks])


def across_families(value: float, *independent: np.ndarray, tail: float = TAIL) -> Interval | None:
    """Return the jackknife's interval around a value.

    `independent` holds the left-out values of one estimate, or of two independent ones whose difference is `value`.
    """
    from scipy.special import stdtrit

    if not (np.isfinite(value) and all(len(values) and np.isfinite(values).all() for values in independent)):
        return None
    freedom = np.array([len(values) - 1 for values in independent])
    variances = freedom * [values.var() for values in independent]
    if not variances.any():
        return value, value
    # Welch's degrees of freedom, which for one estimate are G − 1.
    shares = variances / variances.sum()
    margin = float(stdtrit(1 / (shares**2 / freedom).sum(), 1 - tail) * np.sqrt(variances.sum()))
    return value - margin, value + margin
