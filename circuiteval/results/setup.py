"""What a result was made from, in typed parts. `result.json` stores them as one flat mapping, `provenance`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasPath, Field, GetPydanticSchema, StrictBool, StrictFloat, StrictInt, TypeAdapter
from pydantic_core import core_schema

from circuiteval.circuits import Selection, selection_from_record

Part = TypeVar("Part")
Size = Annotated[StrictInt, Field(ge=1, le=1024)]  # bounded, so that a damaged file can't ask for a huge graph
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def _one_of(*values: str) -> Any:
    """Return the annotation of a text that is read back only if it is among `values`."""
    return GetPydanticSchema(lambda *_: core_schema.literal_schema(list(values)))


@dataclass(frozen=True)
class JobSetup:
    """How the job was asked for."""

    overrides: dict[str, str]  # what the user set, by key
    sweep: str | None  # the name that a sweep's jobs share
    created: str
    command: str | None  # the one that repeats the run
    versions: dict[str, str]  # of Python and the libraries
    seed: StrictInt | None
    resamples: StrictInt | None

    @classmethod
    def refused(cls, overrides: Mapping[str, str], sweep: str | None) -> "JobSetup":
        """Return the record of a sweep's job whose config was refused. No other job lacks a seed or a time."""
        return cls(dict(overrides), sweep, created="", command=None, versions={}, seed=None, resamples=None)


@dataclass(frozen=True)
class ModelSetup:
    """The model, with the edit that was applied to it."""

    name: Annotated[str, Field(alias="model")]
    revision: str
    dtype: str
    bos: StrictBool
    n_layers: Size
    n_heads: Size
    d_model: StrictInt | None
    d_mlp: Annotated[StrictInt, Field(ge=0, le=2**20)] | None
    parallel: StrictBool | None  # whether a layer's attention and MLP read the same stream
    edit: str | None  # its hash
    edit_description: str | None


@dataclass(frozen=True)
class CircuitSetup:
    """The circuit that was judged, or that a protocol found."""

    selection: Annotated[Selection, GetPydanticSchema(lambda *_: core_schema.any_schema()), Field(exclude=True)]
    name: Annotated[str, Field(alias="circuit")]
    hash: Annotated[str, Field(alias="circuit_hash")]
    roles: Annotated[dict[str, list[str]], Field(alias="circuit_roles")]
    source: Annotated[str | None, Field(alias="circuit_source")]
    score_convention: str | None
    task: str | None  # the built-in task that the claim is about
    match: Annotated[str, _one_of("uniform", "layer")]  # how the random sets were drawn
    # The size is known of a circuit that was pruned. The scores are its edges' or neurons', from its file.
    size_before_pruning: Annotated[StrictInt | None, Field(alias="edges_before_pruning")] = None
    scores: Annotated[list[StrictFloat | None] | None, Field(alias="circuit_scores")] = None


@dataclass(frozen=True)
class PromptSetup:
    """The prompts, and the ablation that was made on them. A count is None where it isn't known."""

    hash: Annotated[str, Field(alias="prompts_hash")]
    n: Annotated[StrictInt, Field(alias="prompts_n")]
    dropped: Annotated[StrictInt, Field(alias="prompts_dropped")]  # invalid rows
    dropped_because: Annotated[list[str], Field(alias="prompts_dropped_because")]
    multi_token: Annotated[StrictInt | None, Field(alias="prompts_multi_token")]  # whose answer has several tokens
    scoring: Annotated[str, Field(alias="prompts_scoring"), _one_of("whole", "first_token")]  # of those answers
    aligned: Annotated[StrictInt | None, Field(alias="prompts_aligned")]  # whose counterfactual has another length
    seen: Annotated[StrictInt | None, Field(alias="prompts_seen")]  # those that the circuit was found on
    families: Annotated[StrictInt | None, Field(alias="prompt_families")]
    excluded_hash: str | None  # of the prompts that `prompts.fresh` kept out
    fitted_hash: str | None  # of the prompts that the ablation's values were fitted on
    fitted_n: StrictInt | None
    ablation: str | None  # None where nothing was ablated
    ablation_hash: str | None
    reference: Annotated[str, _one_of("counterfactuals", "prompts", "none")]  # where the ablated values come from
    most_peers: StrictInt | None  # the most prompts that a small group's reference is taken over
    # These two are set where the task offers a choice.
    counterfactual: str | None = None
    counterfactual_description: str | None = None


@dataclass(frozen=True)
class EngineSetup:
    """The executor that ran the model."""

    name: Annotated[str, Field(alias="engine")]
    discrepancy: Annotated[StrictFloat | None, Field(alias="engine_discrepancy")]  # from the plain executor's logits
    note: Annotated[str | None, Field(alias="engine_note")]
    device: str


@dataclass(frozen=True)
class Setup:
    """What a result was made from. A part is None where the run has none, or stopped before it was known."""

    job: JobSetup = field(default_factory=lambda: JobSetup.refused({}, None))
    model: ModelSetup | None = None
    circuit: CircuitSetup | None = None
    prompts: PromptSetup | None = None
    engine: EngineSetup | None = None

    @classmethod
    def from_provenance(cls, provenance: Mapping[str, Any], universe: str | None) -> "Setup":
        """Read and check the stored form. `universe` is the name of the circuit's graph, which is stored beside it."""
        job = _adapter(JobSetup).validate_python(provenance)
        model = _read_part(ModelSetup, provenance, required=bool(universe))
        circuit = None
        if universe:
            selection = selection_from_record(universe, provenance)
            circuit = _adapter(CircuitSetup).validate_python({**provenance, "selection": selection})
        return cls(job, model, circuit, _read_part(PromptSetup, provenance), _read_part(EngineSetup, provenance))

    def to_provenance(self) -> dict[str, Any]:
        provenance = dict.fromkeys(_stored_keys(EngineSetup))
        for part in filter(None, (self.job, self.engine, self.model, self.circuit, self.prompts)):
            provenance |= _adapter(type(part)).dump_python(part, by_alias=True, exclude_defaults=True)
        if self.circuit:
            provenance |= self.circuit.selection.to_record()
            if self.circuit.size_before_pruning is not None:
                provenance.setdefault("circuit_scores", None)
        return provenance


def _at(key: str) -> Any:
    """Return the annotation of a field that is read from a dotted key of the config."""
    return Field(validation_alias=AliasPath(*key.split(".")))


@dataclass(frozen=True)
class RecordedSettings:
    """What the user asked for, as against `Setup`, which is what the run then used."""

    model_name: Annotated[str, _at("model.name")]
    ablation_name: Annotated[str, _at("ablation.name")]
    circuit_path: Annotated[str | None, _at("circuit.path")]
    positions: Annotated[StrictBool, _at("circuit.positions")]
    top_k: Annotated[StrictInt | None, _at("circuit.top_k")]
    top_edges: Annotated[StrictInt | None, _at("circuit.top_edges")]
    select: Annotated[str | None, _at("circuit.select")]
    helpful: Annotated[str | None, _at("circuit.helpful")]
    prompts_path: Annotated[str | None, _at("prompts.path")]
    prompts_task: Annotated[str | None, _at("prompts.task")]
    prompts_n: Annotated[StrictInt | None, _at("prompts.n")]
    domain: Annotated[str | None, _at("prompts.domain")]
    counterfactual: Annotated[str | None, _at("prompts.counterfactual")]
    baseline_sets: Annotated[StrictInt, _at("baseline.sets")]
    baseline_prompts: Annotated[StrictInt, _at("baseline.prompts")]
    baseline_match: Annotated[Literal["uniform", "layer"], _at("baseline.match")]
    wandb_mode: Annotated[str, _at("wandb.mode")]
    wandb_project: Annotated[str | None, _at("wandb.project")]
    wandb_entity: Annotated[str | None, _at("wandb.entity")]
    wandb_text: Annotated[StrictBool, _at("wandb.text")]
    protocol: dict[str, Any]
    strict: StrictBool


read_settings = TypeAdapter(RecordedSettings).validate_python


def present(part: Part | None) -> Part:
    """Return a part of the set-up that the caller knows the run to have."""
    if part is None:
        raise LookupError("This result doesn't record that part of the set-up.")
    return part


@cache
def _stored_keys(part: type) -> tuple[str, ...]:
    return tuple(_adapter(part).json_schema()["properties"])


def _read_part(part: type, provenance: Mapping[str, Any], required: bool = False) -> Any:
    """Return a part of the set-up, or None if it may be absent and none of its keys has a value."""
    is_stated = required or any(provenance.get(key) is not None for key in _stored_keys(part))
    return _adapter(part).validate_python(provenance) if is_stated else None
