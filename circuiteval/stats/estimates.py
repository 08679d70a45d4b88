"""Values with their intervals, as the columns of a table; and the tests that several protocols share.

A share of rows gets Wilson's interval, since resampling would give 20 of 20 the interval [1, 1]. Rows that are alike
count for fewer. Over prompts, copies do (Kish's effective number). Across templates, the share counts as one of as many
independent rows as would give it the jackknife's variance, as in Korn and Graubard's interval.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from circuiteval.core.seeds import Stream, generator
from circuiteval.stats.bootstrap import CRITICAL, TAIL, Interval, Resample, Statistic, interval, observed
from circuiteval.stats.sample import Sample

PERMUTATIONS = 1999
DEALT_AT_ONCE = 100_000  # values. SciPy would hold all permutations at once, three times over


def with_interval(
    name: str, statistic: Statistic, rows: Sample | int, seed: int, undefined_reason: str | None = None
) -> dict[str, float]:
    """Return a table row's columns `name`, `name_low` and `name_high`. What is undefined is NaN."""
    sample = Sample.of(rows)
    value = math.nan if undefined_reason or not len(sample) else observed(statistic, len(sample))
    low = high = math.nan
    if not math.isnan(value):
        ends = share_over_rows(value, sample) if is_share(statistic, len(sample)) else interval(statistic, sample, seed)
        low, high = ends or (low, high)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def mean_with_interval(name: str, values: np.ndarray, seed: int, sample: Sample | None = None) -> dict[str, float]:
    return with_interval(name, lambda resample: resample.mean(values), sample or len(values), seed)


def means_by(table: pd.DataFrame, key: str, columns: Sequence[str], seed: int) -> pd.DataFrame:
    """Return the columns' means and intervals for each value of `key`. Undefined values are left out."""
    rows = []
    for name, group in table.groupby(key, sort=False):
        means = [mean_with_interval(each, group[each].dropna().infer_objects().to_numpy(), seed) for each in columns]
        rows.append({key: name, "n": len(group), **{name: value for each in means for name, value in each.items()}})
    return pd.DataFrame(rows)


def permutation_p(statistic: Callable[[np.ndarray], float], values: np.ndarray, sample: Sample, seed: int) -> float:
    """Return how often the statistic is at least as large when the values are dealt to the rows at random.

    A row's copies are dealt the same value as it is.
    """
    from scipy.stats import permutation_test

    def dealt(distinct: np.ndarray) -> float:
        return statistic(distinct[sample.clusters])

    options = {"n_resamples": PERMUTATIONS, "alternative": "greater", "rng": generator(seed, Stream.PERMUTATIONS)}
    own = values[sample.distinct]
    batch = max(1, DEALT_AT_ONCE // len(sample))
    test = permutation_test((own,), dealt, permutation_type="pairings", vectorized=False, batch=batch, **options)
    return float(test.pvalue)


def out_of_fold_labels(features: np.ndarray, labels: np.ndarray, folds: object, **options: object) -> np.ndarray:
    """Predict each row's label by a logistic regression that was fitted to the other folds."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000, **options))
    return cross_val_predict(classifier, features, labels, cv=folds)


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


def standard_error_of_folds(mean: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the standard error of a mean over prompts, from the sums and the sizes of two or more folds."""
    squares = sum((own - size * mean) ** 2 for own, size in zip(sums, sizes, strict=True))
    return np.sqrt(squares * len(sums) / (len(sums) - 1)) / sizes.sum()
