"""The settings of a stored config that its views read. The whole config is checked only when a job starts."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AliasPath, Field, StrictBool, StrictInt, TypeAdapter


def _at(key: str) -> Any:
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
