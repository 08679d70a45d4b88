"""One run's checked config, with what the caller gave beside it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from circuiteval import catalogue
from circuiteval.circuits import StatedCircuit
from circuiteval.config import RunConfig

if TYPE_CHECKING:
    from circuiteval.models.model import Model


@dataclass
class Job:
    """What one run is asked to do."""

    config: RunConfig
    choices: Mapping[str, str]  # the option of each group
    overrides: Mapping[str, str] = field(default_factory=dict)  # what the user set, by key
    arguments: list[str] | None = None  # of the command that repeats the run
    sweep: str | None = None  # the name that a sweep's jobs share
    # What a caller of the Python API already holds takes the place of the config's.
    model: "Model | None" = None
    circuit: StatedCircuit | None = None
    prompts: Any = None  # rows, a DataFrame or a Dataset
    metrics: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # the caller's own, by name

    def __post_init__(self) -> None:
        """Leave out the random sets where each would need a fit of its own, unless they were asked for."""
        baseline = self.config.baseline
        asked = "baseline.sets" in self.overrides or baseline.sets != catalogue.base_config()["baseline"]["sets"]
        if self.config.ablation.fitted and not asked:
            self.config = self.config.model_copy(update={"baseline": baseline.model_copy(update={"sets": 0})})
