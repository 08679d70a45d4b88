"""The values that a metric can take. An interval of the form estimate ± margin is cut to them.

Percentiles of resamples can't leave a range, so a metric whose rows have no templates needn't be listed.
"""

import math
from fnmatch import fnmatchcase

from circuiteval.results.metric import IntervalMethod
from circuiteval.stats.bootstrap import Interval

UNIT = (0.0, 1.0)
RANGES: dict[Interval, tuple[str, ...]] = {
    UNIT: ("D06.calibration_ece", "D06.ece_full", "D06.brier*"),
    (-1.0, 1.0): ("FAITH.prob_diff_*", "DISCOVER.prob_diff_*", "D09.*advantage", "CM2.kappa"),
    (0.0, math.inf): (
        *("C21.output_variants", "D06.ece_ratio", "D07.generalization_gap", "D08.kl_*", "DISCOVER.kl_*", "CURVE.cmd"),
        *("E6b.cross_task_generalization", "E6b.selectivity", "PATCHING.largest_effect"),
        *("HYP.distance_*", "HYP.incompleteness"),
    ),
    (-math.inf, 1.0): ("C21.kl",),
    (-math.inf, 0.0): ("DISCOVER.logprob_*",),
}


def range_of(metric_id: str, method: IntervalMethod | None) -> Interval:
    if method == "wilson":
        return UNIT
    listed = (ends for ends, ids in RANGES.items() if any(fnmatchcase(metric_id, each) for each in ids))
    return next(listed, (-math.inf, math.inf))


def cut_to(ends: Interval, interval: Interval | None, value: float) -> Interval | None:
    """The value stays inside, since rounding may put it just beyond the range."""
    return interval and (min(value, max(interval[0], ends[0])), max(value, min(interval[1], ends[1])))
