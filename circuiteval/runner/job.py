"""One run's checked config, with what the caller gave beside it, and the files that it names."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuiteval import catalogue
from circuiteval.circuits import StatedCircuit
from circuiteval.config import RunConfig
from circuiteval.runner.selection import Selected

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


def new_sweep_name() -> str:
    """Return a name from the time, and not from the overrides: W&B's filters mangle an = in a group's name."""
    return f"sweep-{datetime.now():%Y%m%d-%H%M%S-%f}"


def inputs_of(job: Job, selected: Sequence[Selected]) -> set[Path]:
    """Return every file that the job may read, and any folder of stored results."""
    sources = [Path(each.source).expanduser() for each in selected if each.source]
    settings = [job.config.model_dump(), *(each.settings.model_dump() for each in selected)]
    return {path.resolve() for path in [*files_in(settings), *sources]}


def files_in(value: object) -> Iterator[Path]:
    """Yield the files that any text in a value names, since a user's protocol may read any of its settings."""
    if isinstance(value, str) and os.path.isfile(os.path.expanduser(value)):
        yield Path(value).expanduser()
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from files_in(part)
