"""One run, described in plain typed objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from circuiteval.circuits.circuit import Circuit
from circuiteval.prompts.prompt import Prompt
from circuiteval.runner.config import RunConfig

if TYPE_CHECKING:
    from circuiteval.models.model import Model


@dataclass(frozen=True)
class Job:
    config: RunConfig
    choices: Mapping[str, str]  # the option of each group
    overrides: Mapping[str, str] = field(default_factory=dict)  # what the user set, by key
    arguments: list[str] | None = None  # of the command that repeats the run
    sweep: str | None = None  # the name that a sweep's jobs share
    # What a caller of the Python API already holds takes the place of the config's.
    model: "Model | None" = None
    circuit: Circuit | None = None
    prompts: Sequence[Prompt] | None = None
