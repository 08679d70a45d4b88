"""What a result was made from, in typed parts. `result.json` stores them as one flat mapping, `provenance`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, GetPydanticSchema, StrictBool, StrictFloat, StrictInt, TypeAdapter
from pydantic_core import core_schema

from circuiteval.circuits import Selection, selection_from_record

Part = TypeVar("Part")
Size = Annotated[StrictInt, Field(ge=1, le=1024)]  # bounded, so that a damaged file can't ask for a huge graph


def _key(name: str) -> Any:
    """Return the annotation of a field that `provenance` stores under another name."""
    return Field(alias=name)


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

    name: Annotated[str, _key("model")]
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
    name: Annotated[str, _key("circuit")]
    hash: Annotated[str, _key("circuit_hash")]
    roles: Annotated[dict[str, list[str]], _key("circuit_roles")]
    source: Annotated[str | None, _key("circuit_source")]
    score_convention: str | None
    task: str | None  # the built-in task that the claim is about
    match: Annotated[str, _one_of("uniform", "layer")]  # how the random sets were drawn
    # These two are known of a circuit that was pruned. The scores are its members', from its file.
    size_before_pruning: Annotated[StrictInt | None, _key("edges_before_pruning")] = None
    scores: Annotated[list[StrictFloat | None] | None, _key("circuit_scores")] = None


@dataclass(frozen=True)
class PromptSetup:
    """The prompts, and the ablation that was made on them. A count is None where it isn't known."""

    hash: Annotated[str, _key("prompts_hash")]
    n: Annotated[StrictInt, _key("prompts_n")]
    dropped: Annotated[StrictInt, _key("prompts_dropped")]  # invalid rows
    dropped_because: Annotated[list[str], _key("prompts_dropped_because")]
    multi_token: Annotated[StrictInt | None, _key("prompts_multi_token")]  # those with an answer of several tokens
    aligned: Annotated[StrictInt | None, _key("prompts_aligned")]  # those with a counterfactual of another length
    seen: Annotated[StrictInt | None, _key("prompts_seen")]  # those that the circuit was found on
    families: Annotated[StrictInt | None, _key("prompt_families")]
    excluded_hash: str | None  # of the prompts that `prompts.fresh` kept out
    fitted_hash: str | None  # of the prompts that the ablation's values were fitted on
    fitted_n: StrictInt | None
    ablation: str
    ablation_hash: str | None
    reference: Annotated[str, _one_of("counterfactuals", "prompts", "none")]  # where the ablated values come from
    most_peers: StrictInt | None  # the most prompts that a small group's reference is taken over
    # These two are set where the task offers a choice.
    counterfactual: str | None = None
    counterfactual_description: str | None = None


@dataclass(frozen=True)
class EngineSetup:
    """The executor that ran the model."""

    name: Annotated[str, _key("engine")]
    discrepancy: Annotated[StrictFloat | None, _key("engine_discrepancy")]  # from the plain executor's logits
    note: Annotated[str | None, _key("engine_note")]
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
        """Read the stored form. `universe` is the name of the circuit's graph, which is stored beside it.

        Raises:
            ValueError: If a key is missing or of the wrong type, or the circuit isn't one of its graph.
        """
        job = _read(JobSetup, provenance)
        model = _read(ModelSetup, provenance) if universe or _mentions(ModelSetup, provenance) else None
        circuit = None
        if universe:
            circuit = _read(CircuitSetup, {**provenance, "selection": selection_from_record(universe, provenance)})
        prompts = _read(PromptSetup, provenance) if _mentions(PromptSetup, provenance) else None
        engine = _read(EngineSetup, provenance) if _mentions(EngineSetup, provenance) else None
        return cls(job, model, circuit, prompts, engine)

    def to_provenance(self) -> dict[str, Any]:
        """Return the stored form."""
        provenance = _stored(self.job) | dict.fromkeys(_keys(EngineSetup))
        for part in (self.engine, self.model, self.circuit, self.prompts):
            if part:
                provenance |= _stored(part)
        if self.circuit:
            provenance |= self.circuit.selection.to_record()
            if self.circuit.size_before_pruning is not None:
                provenance.setdefault("circuit_scores", None)
        return provenance


def present(part: Part | None) -> Part:
    """Return a part of the set-up that the caller knows the run to have."""
    if part is None:
        raise LookupError("This result doesn't record that part of the set-up.")
    return part


@cache
def _adapter(part: type) -> TypeAdapter[Any]:
    return TypeAdapter(part)


@cache
def _keys(part: type) -> tuple[str, ...]:
    return tuple(_adapter(part).json_schema()["properties"])


def _mentions(part: type, provenance: Mapping[str, Any]) -> bool:
    return any(provenance.get(key) is not None for key in _keys(part))


def _read(part: type, provenance: Mapping[str, Any]) -> Any:
    return _adapter(part).validate_python(provenance)


def _stored(part: Any) -> dict[str, Any]:
    return _adapter(part.__class__).dump_python(part, by_alias=True, exclude_defaults=True)
