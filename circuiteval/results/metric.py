"""A number with its intervals, range, threshold, verdict and random baselines."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import computed_field

from circuiteval.stats.bootstrap import Interval

Verdict = Literal["pass", "fail", "info", "undefined"]
ProtocolVerdict = Literal["pass", "fail", "inconclusive", "info", "undefined"]
IntervalMethod = Literal["bootstrap", "wilson"]
SIGNIFICANT = 0.05

# The values that a metric can take, by its id, in which * stands for any text. An interval of the form value ± margin
# is cut to them. Percentiles of resamples can't leave a range, so a metric whose rows have no templates needs none.
Ranges = Mapping[str, Interval]
UNIT = (0.0, 1.0)
SIGNED_UNIT = (-1.0, 1.0)
NON_NEGATIVE = (0.0, math.inf)
NON_POSITIVE = (-math.inf, 0.0)


@dataclass(frozen=True)
class Threshold:
    """The values that pass: `low` and above, `high` and below, or between the two."""

    low: float | None = None
    high: float | None = None
    ideal: float | None = None  # between two bounds: the best value, by which random sets are ranked

    def passes(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)

    @property
    def bounds(self) -> list[float]:
        return [bound for bound in (self.low, self.high) if bound is not None]

    def __str__(self) -> str:
        if self.low is not None and self.high is not None:
            return f"in [{self.low:.12g}, {self.high:.12g}]"
        return f">= {self.low:.12g}" if self.low is not None else f"<= {self.high:.12g}"


FAITHFUL = Threshold(0.8, 1.2, ideal=1.0)
NO_SCALE = (
    "Ablating everything doesn't clearly lower LD, so the ablation removes nothing that a circuit could be credited "
    "with. Counterfactuals that change the answer would mend that."
)


@dataclass(frozen=True)
class Baseline:
    """What random sets score on the same metric."""

    sets: int  # those with a defined value
    mean: float | None  # mean and SD are over the finite values
    sd: float | None
    p: float | None  # (1 + sets at least as good) / (1 + sets); None where no value is better than another
    pass_rate: float | None
    dropped: int = 0  # sets whose value was undefined
    unbounded: int = 0
    prompts: int | None = None  # how many prompts the comparison used
    circuit_value: float | None = None  # the circuit's value on those prompts
    values: tuple[float, ...] = ()  # the finite values, one per set
    passes: tuple[bool, ...] = ()  # for a gate: whether each set passes, the undefined ones included
    match: str | None = None  # how the sets were drawn, where that is recorded: "uniform" or "layer"

    @property
    def as_good(self) -> int:
        """The number of sets that do at least as well as the circuit. Only a baseline with a p has this."""
        assert self.p is not None
        return round(self.p * (1 + self.sets)) - 1


@dataclass(frozen=True)
class Controls:
    """What the extremes score on a gate. A value is None where it wasn't taken, or is undefined or unbounded."""

    empty: float | None = None  # the circuit with no members
    ceiling: float | None = None  # the best that a circuit could do
    ceiling_of: str | None = None  # what that is, such as "the whole model"


@dataclass(frozen=True)
class Metric:
    """One figure. It is a gate if it has a threshold and is no companion. A null value always has a note."""

    id: str
    value: float | None
    ci: tuple[float | None, float | None] | None = None  # 95%, over prompts; a null end is unbounded
    n: int | None = None
    passes_at: Threshold | None = None
    verdict: Verdict = "info"
    borderline: bool = False
    note: str | None = None
    baselines: tuple[Baseline, ...] = ()  # one for each way of drawing random sets, the chosen way first
    protocol: str = ""
    ci_templates: tuple[float, float] | None = None  # 95%, across the families of templates
    informative: bool | None = None  # of a pass or a fail: whether it tells a good circuit from a bad one
    why_uninformative: str | None = None
    controls: Controls | None = None
    companion_of: str | None = None  # the gate that falls back on it, where that is uninformative
    ci_method: IntervalMethod | None = None  # how `ci` was made

    # `result.json` has these two for users' programs. They are never read back.
    @computed_field  # type: ignore[prop-decorator]
    @property
    def threshold(self) -> str | None:
        """`passes_at` as text, such as `>= 0.8`."""
        return str(self.passes_at) if self.passes_at else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def baseline(self) -> Baseline | None:
        """The baseline of the random sets that `baseline.match` chose."""
        return self.baselines[0] if self.baselines else None

    @property
    def is_gate(self) -> bool:
        return self.passes_at is not None and self.companion_of is None

    @property
    def hardest_baseline(self) -> Baseline | None:
        """The baseline with the largest p."""
        return max(self.baselines, key=lambda each: each.p or 0, default=None)


def range_of(metric_id: str, method: IntervalMethod | None, ranges: Ranges) -> Interval:
    """Return the metric's declared range. One with Wilson's interval is a share, and needs no declaration."""
    if method == "wilson":
        return UNIT
    return next((ends for ids, ends in ranges.items() if fnmatchcase(metric_id, ids)), (-math.inf, math.inf))


def cut_to(ends: Interval, interval: Interval | None, value: float) -> Interval | None:
    """Cut an interval to a range. The value stays inside, since rounding may put it just beyond the range."""
    return interval and (min(value, max(interval[0], ends[0])), max(value, min(interval[1], ends[1])))
