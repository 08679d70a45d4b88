"""Settings and table columns that several protocols share."""

import math

from circuiteval.core.schema import Schema
from circuiteval.stats.bootstrap import Statistic, interval, observed


class NoSettings(Schema):
    pass


class OneThreshold(Schema):
    threshold: float


def with_interval(name: str, statistic: Statistic, n: int, seed: int, blocked: str | None = None) -> dict[str, float]:
    """A table row's value, and `name_low` and `name_high`. NaN where there is none."""
    value = math.nan if blocked else observed(statistic, n)
    low, high = (not math.isnan(value) and interval(statistic, n, seed)) or (math.nan, math.nan)
    return {name: value, f"{name}_low": low, f"{name}_high": high}
