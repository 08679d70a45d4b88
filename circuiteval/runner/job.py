"""One run as typed objects: the schema of its config, whose defaults stand in conf/, and the job that holds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from circuiteval import catalogue
from circuiteval.circuits import Circuit, EdgeChoice, Universe
from circuiteval.core import Schema
from circuiteval.core.limits import HIGHEST_CAP, MOST_ITEMS
from circuiteval.engine.ablations.methods import Ablation, ablation_from
from circuiteval.files.tables import TableSettings
from circuiteval.protocols.framework.context import BaselineSettings

if TYPE_CHECKING:
    from circuiteval.models.model import Model


class Option(Schema):
    description: str | None = None  # the line that `list` prints


class ModelConfig(Option):
    name: str
    bos: bool | None
    dtype: Literal["float32", "bfloat16", "float16"]
    revision: str | None
    edit: str | None = None


class CircuitConfig(Option):
    """A file's `path`, or the fields of a circuit file."""

    path: str | None = None
    encoding: str | None = None
    nodes: Any = None
    edges: Any = None
    at: Any = None
    roles: Any = None
    model: str | None = None
    task: str | None = None
    source: str | None = None
    level: Literal["auto", "nodes", "edges"]
    universe: Literal["auto", Universe]
    positions: bool
    top_k: int | None = Field(le=HIGHEST_CAP)
    top_edges: int | None = Field(le=HIGHEST_CAP)
    select: EdgeChoice
    helpful: Literal["positive", "negative"] | None
    columns: dict[str, str | None] | None


class PromptsConfig(TableSettings, Option):
    """A file's `path`, or a built-in `task`. With neither, the circuit's task. The task `facts` may have a path too."""

    path: str | None = None
    task: str | None = None
    domain: str | None = None
    n: int | None = Field(ge=1, le=MOST_ITEMS)
    counterfactual: str | None
    on_invalid: Literal["error", "drop"]
    fresh: bool
    multi_token: bool | None = None
    align: bool | None = None


class WandbConfig(Schema):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str | None
    entity: str | None
    text: bool


class RunConfig(Schema):
    model: ModelConfig
    circuit: CircuitConfig
    prompts: PromptsConfig
    ablation: Annotated[SerializeAsAny[Ablation], BeforeValidator(ablation_from)]
    protocol: dict[str, Any]  # checked against each protocol's own schema, by `selection.select`
    seed: int = Field(ge=0, le=2**32 - 1)
    baseline: BaselineSettings
    batch_size: int = Field(ge=1, le=HIGHEST_CAP)
    cache_mb: int = Field(ge=0, le=HIGHEST_CAP)
    device: str
    engine: Literal["auto", "fast", "hooks"]
    wandb: WandbConfig
    verbose: bool
    strict: bool
    resume: bool


@dataclass
class Job:
    config: RunConfig
    choices: Mapping[str, str]  # the option of each group
    overrides: Mapping[str, str] = field(default_factory=dict)  # what the user set, by key
    arguments: list[str] | None = None  # of the command that repeats the run
    sweep: str | None = None  # the name that a sweep's jobs share
    # What a caller of the Python API already holds takes the place of the config's.
    model: "Model | None" = None
    circuit: Circuit | None = None
    prompts: Any = None  # rows, a DataFrame or a Dataset
    metrics: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # the caller's own, by name

    def __post_init__(self) -> None:
        """Where each random set would need a fit of its own, there are none unless they were asked for."""
        baseline = self.config.baseline
        asked = "baseline.sets" in self.overrides or baseline.sets != catalogue.base_config()["baseline"]["sets"]
        if self.config.ablation.fitted and not asked:
            self.config = self.config.model_copy(update={"baseline": baseline.model_copy(update={"sets": 0})})
