"""`Measure`: all that a user's protocol has to know of this package."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from circuiteval.core import InputError, listed, shown
from circuiteval.protocols import RunKind

KINDS = {"circuit": RunKind.CIRCUIT, "knockout": RunKind.KNOCKOUT, "restored": RunKind.RESTORED}
RUNS = ("full", "empty", *KINDS)
METRIC_NAME = re.compile(r"\w[\w-]{0,59}")

Score = Callable[[Any, list[dict[str, Any]]], Any]  # from a batch's logits and rows to a number for each row


@dataclass(frozen=True)
class Measure:
    """One figure of your own protocol. It gets intervals, a random baseline and, with a bound, a verdict.

    Attributes:
        name: The end of the metric's id. The protocol's name, in capitals, comes before it.
        score: A function of `(logits, rows)`, or of `(logits, rows, answers)`, that gives a number for each prompt, as
            in `evaluate(metrics=...)`.
        statistic: A function from those scores to one number. The names of its parameters say which runs it reads:
            `full`, `empty`, `circuit`, `knockout` or `restored`. Each is a NumPy array, with a score for each prompt.
        at_least: The lowest value that passes.
        at_most: The highest value that passes.
        smooth: True if the statistic is a mean, or a continuous function of means. Only then can it have an
            interval across templates.
    """

    name: str
    score: Score
    statistic: Callable[..., Any]
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    smooth: bool = False

    def __post_init__(self) -> None:
        check_score(self.name, self.score)
        runs_read_by(self)
        for key, bound in (("at_least", self.at_least), ("at_most", self.at_most)):
            is_number = isinstance(bound, Real) and not isinstance(bound, bool)
            if bound is not None and not (is_number and math.isfinite(bound)):
                raise InputError(f"{key} of {self.name!r} must be a finite number or None, not {shown(bound)}.")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise InputError(f"at_least of {self.name!r} is above its at_most, so nothing could pass.")
        if not isinstance(self.smooth, bool):
            raise InputError(f"smooth of {self.name!r} must be True or False, not {shown(self.smooth)}.")


def check_score(name: object, score: Any) -> None:
    if not (isinstance(name, str) and METRIC_NAME.fullmatch(name)):
        raise InputError(f"{shown(name)} can't be a metric's name. Use up to 60 letters, digits, _ and -.")
    if not callable(score):
        raise InputError(f"The metric {name!r} needs a function of (logits, rows), not {shown(score)}.")


def runs_read_by(measure: Measure) -> list[str]:
    """Return the runs that the statistic's parameters name, and refuse any other required parameter."""
    try:
        parameters = inspect.signature(measure.statistic).parameters.values()
    except (TypeError, ValueError):
        raise InputError(
            f"The statistic of {measure.name!r} must be a function, not {shown(measure.statistic)}."
        ) from None
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    read = [name for name in named if name in RUNS]
    others = [each.name for each in parameters if each.default is each.empty and each.name not in read]
    if others or not read:
        raise InputError(
            f"The statistic of {measure.name!r} takes {listed(others) or 'no run'}. Name its parameters after the "
            f"runs that it reads, which may be {listed(RUNS)}."
        )
    return read
