"""What a run's metrics say together: its evidence patterns, and its verdict on each claim."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from circuiteval.results.flags import SuggestedRun
from circuiteval.results.metric import Metric

Outcome = Literal["holds", "does_not_hold", "unknown"]
Support = Literal["supported", "not_supported", "inconclusive", "not_tested"]
Doubt = Literal["undefined", "no_scale", "interval", "few_sets", "close_to_chance", "chance", "uninformative"]


@dataclass(frozen=True)
class Pattern:
    """A rule over the metrics of several protocols, and whether it holds."""

    name: str
    outcome: Outcome
    rule: str
    figures: Mapping[str, float | None]  # by metric id


@dataclass(frozen=True)
class Claim:
    """What the evidence says of one thing that is claimed of a circuit, such as that it is sufficient."""

    name: str
    statement: str
    outcome: Support
    gates: list[str]  # the ids of its defining test and of its checks, where they were run
    remarks: list[str]  # the figure that decides it, and then why it has this outcome
    overshoots: bool = False  # whether that figure lies above its band
    test: Metric | None = None  # the defining figure, with the claim's threshold
    on_these_templates: bool = False  # whether it is supported, but not shown to hold for other templates
    doubts: list[Doubt] = field(default_factory=list)  # why it is inconclusive
    next_step: SuggestedRun | None = None  # what may decide it

    @property
    def figure(self) -> Metric | None:
        """Its test, if that was run and has a value."""
        return self.test if self.test and self.test.value is not None else None

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        return self.outcome.replace("_", " ") + (" on these templates" if self.on_these_templates else "")
