"""Statistics on plain arrays."""

from circuiteval.stats.bootstrap import ABOUT_ZERO, LEVEL, RESAMPLES, Resample, interval, observed, ratio
from circuiteval.stats.estimates import (
    mean_with_interval,
    means_by,
    out_of_fold_labels,
    permutation_p,
    standard_error_of_folds,
    with_interval,
)
from circuiteval.stats.sample import Sample
