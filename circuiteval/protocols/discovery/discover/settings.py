"""The settings of `discover`, and what follows from them."""

import math
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from circuiteval.circuits import GRAPHS
from circuiteval.engine.objective import Objective
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols.discovery.discover.finders import FINDERS, Finder, FinderSettings
from circuiteval.protocols.discovery.discover.ranking import LARGEST_SIZE
from circuiteval.protocols.discovery.discover.split import SplitBy

METRICS = {
    "ld": "LD",
    "prob_diff": "the answer's probability minus the wrong answer's",
    "logprob": "the answer's log-probability",
    "kl": "minus the KL divergence from the full model",
}

if TYPE_CHECKING:
    Level = str
    Method = str
else:
    Level = Literal[tuple(GRAPHS)]
    Method = Literal[tuple(FINDERS)]


class Settings(FinderSettings):
    level: Level
    method: Method
    held_out: float = Field(ge=0, lt=1)
    split_by: SplitBy
    size: int | None = Field(ge=1, le=LARGEST_SIZE)
    within: float = Field(gt=0, lt=1)

    @model_validator(mode="after")
    def _suit_the_method(self) -> Self:
        self.finder.check(self, GRAPHS[self.level])
        return self

    @property
    def finder(self) -> Finder:
        return FINDERS[self.method]

    @property
    def objective(self) -> Objective:
        return Objective(self.metric)

    @property
    def scoring(self) -> str:
        """What a component's score is, in words."""
        return self.finder.scoring.format(metric=METRICS[self.metric], steps=self.steps)


def per_template(settings: Settings) -> int:
    """Return how many prompts of a template give both sides of the split enough for their means."""
    if not settings.held_out or settings.split_by == "template":
        return MIN_GROUP
    return math.ceil(round(MIN_GROUP / min(settings.held_out, 1 - settings.held_out), 6))
