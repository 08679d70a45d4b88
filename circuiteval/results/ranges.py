"""The values that a metric can take. An interval of the form estimate ± margin is cut to them.

Percentiles of resamples can't leave a range, so a protocol needn't declare one for a metric whose rows have no
templates.
"""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase

from circuiteval.results.metric import IntervalMethod
from circuiteval.stats.bootstrap import Interval

Ranges = Mapping[str, Interval]  # by metric id, in which * stands for any text

UNIT = (0.0, 1.0)
SIGNED_UNIT = (-1.0, 1.0)
NON_NEGATIVE = (0.0, math.inf)
NON_POSITIVE = (-math.inf, 0.0)


def range_of(metric_id: str, method: IntervalMethod | None, ranges: Ranges) -> Interval:
    """Return the metric's declared range. One with Wilson's interval is a share, and needs no declaration."""
    if method == "wilson":
        return UNIT
    return next((ends for ids, ends in ranges.items() if fnmatchcase(metric_id, ids)), (-math.inf, math.inf))


def cut_to(ends: Interval, interval: Interval | None, value: float) -> Interval | None:
    """Cut an interval to a range. The value stays inside, since rounding may put it just beyond the range."""
    return interval and (min(value, max(interval[0], ends[0])), max(value, min(interval[1], ends[1])))
