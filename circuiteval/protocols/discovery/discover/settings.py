"""The settings of `discover`."""

import math
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from circuiteval.circuits import GRAPHS
from circuiteval.core import Schema
from circuiteval.core.schema import UserData
from circuiteval.engine.intervention import MetricName
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols.discovery.discover.finders import FINDERS, LEARNED, Finder, first_order_method, usual_method
from circuiteval.protocols.discovery.discover.sizes import LARGEST_SIZE
from circuiteval.protocols.discovery.discover.split import SplitBy

MOST_STEPS = 100
MOST_TRAINING_STEPS = 100_000
MOST_RETRAININGS = 100


class Settings(Schema):
    level: Literal[tuple(GRAPHS)]  # type: ignore[valid-type]
    metric: MetricName
    method: Literal[("auto", LEARNED, *FINDERS)]  # type: ignore[valid-type]
    steps: int = Field(ge=1, le=MOST_STEPS)
    training_steps: int = Field(ge=1, le=MOST_TRAINING_STEPS)
    retrainings: int = Field(ge=0, le=MOST_RETRAININGS)
    positions: UserData[bool | list[str]]
    held_out: float = Field(ge=0, lt=1)
    split_by: SplitBy
    size: int | None = Field(ge=1, le=LARGEST_SIZE)
    within: float = Field(gt=0, lt=1)

    @property
    def trains(self) -> bool:
        return self.method == LEARNED

    @property
    def finder(self) -> Finder:
        """What scores the components, before any training."""
        return FINDERS[first_order_method(self.level, self.metric) if self.trains else self.method]

    @field_validator("method")
    @classmethod
    def _choose_method(cls, method: str, given: ValidationInfo) -> str:
        return usual_method(given.data.get("level", ""), given.data.get("metric", "")) if method == "auto" else method

    @field_validator("retrainings")
    @classmethod
    def _needs_a_pair(cls, count: int) -> int:
        if count == 1:
            raise ValueError("The stability compares retrainings with each other. Give 2 or more, or 0 to skip it")
        return count

    @field_validator("positions", mode="before")
    @classmethod
    def _list_positions(cls, value: object) -> object:
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return [name.strip() for name in names]
        if not isinstance(value, bool):
            raise ValueError("Give true, false, or the names of positions, like [S2,END]")
        return value


def per_template(settings: Settings) -> int:
    """Return how many prompts of a template give both sides of the split enough for their means."""
    if not settings.held_out or settings.split_by == "template":
        return MIN_GROUP
    return math.ceil(round(MIN_GROUP / min(settings.held_out, 1 - settings.held_out), 6))
