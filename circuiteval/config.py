"""The schema of a run's config, whose defaults stand in conf/, and the kind of value that each key holds."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny

from circuiteval.circuits import EdgeChoice, known_level, known_universe
from circuiteval.core.limits import HIGHEST_CAP, MOST_ITEMS
from circuiteval.core.schema import Kind, Schema, UserData, UserPath, UserText, kind_in
from circuiteval.engine.ablations.methods import Ablation, ablation_from
from circuiteval.files.tables import TableSettings
from circuiteval.prompts import Scoring
from circuiteval.protocols.framework.inputs import BaselineSettings
from circuiteval.protocols.framework.registry import protocols

# Settings that no built-in protocol has, but that are paths where a user's own has them.
OWN_PATHS = ("dir", "edit")


class Option(Schema):
    """One option of a config group, such as conf/model/gpt2.yaml."""

    description: UserText | None = None  # the line that `list` prints


class ModelConfig(Option):
    name: UserPath
    bos: bool | None
    dtype: Literal["float32", "bfloat16", "float16"]
    revision: UserPath | None  # so that a hash of digits stays text
    edit: UserPath | None = None


class CircuitConfig(Option):
    """A file's `path`, or the fields of a circuit file."""

    path: UserPath | None = None
    encoding: str | None = None
    nodes: Annotated[Any, Kind.COMPONENTS] = None
    edges: Annotated[Any, Kind.COMPONENTS] = None
    at: UserData[Any] = None
    roles: UserData[Any] = None
    ranked_on: UserData[Any] = None
    model: str | None = None
    task: str | None = None
    source: UserText | None = None
    level: Annotated[str, AfterValidator(known_level)]
    universe: Annotated[str, AfterValidator(known_universe)]
    positions: bool
    top_k: int | None = Field(le=HIGHEST_CAP)
    top_edges: int | None = Field(le=HIGHEST_CAP)
    select: EdgeChoice
    helpful: Literal["positive", "negative"] | None
    columns: UserData[dict[str, str | None] | None]


class PromptsConfig(TableSettings, Option):
    """A file's `path`, or a built-in `task`. With neither, the circuit's task. The task `facts` may have a path too."""

    path: UserPath | None = None
    task: str | None = None
    domain: str | None = None
    n: int | None = Field(ge=1, le=MOST_ITEMS)
    counterfactual: str | None
    on_invalid: Literal["error", "drop"]
    fresh: bool
    multi_token: bool | None = None
    align: bool | None = None
    scoring: Scoring | None = None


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
    batch_size: int | None = Field(ge=1, le=HIGHEST_CAP)
    cache_mb: int | None = Field(ge=0, le=HIGHEST_CAP)
    device: str
    engine: Literal["auto", "fast", "hooks"]
    wandb: WandbConfig
    verbose: bool
    strict: bool
    resume: bool


def key_kind(key: str) -> Kind | None:
    """Return the kind of value that a key such as `circuit.path` or `protocol.boundary.facts` holds.

    An override is read before it is known which protocols it reaches: they may be swept, bundled or the user's own.
    So a setting's name has one kind in all protocols, the one with which the built-in ones annotate it.
    """
    if key.startswith("protocol."):
        return _kinds_in_protocols().get(key.rpartition(".")[2])
    return kind_in(RunConfig, key)


@cache
def _kinds_in_protocols() -> dict[str, Kind]:
    schemas = [spec.settings for spec in protocols().values()]
    kinds = {name: kind for schema in schemas for name in schema.model_fields if (kind := kind_in(schema, name))}
    return dict.fromkeys(OWN_PATHS, Kind.PATH) | kinds
