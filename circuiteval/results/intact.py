"""What a stored result of any release must hold, so that every view can read it. A `ValueError` names what it lacks."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from circuiteval.circuits import EDGES, Universe
from circuiteval.core import shown, value_at
from circuiteval.results.claims import RULES
from circuiteval.results.record import Result, selection_of

DEEPEST = 50  # lists and mappings within each other
Size = Annotated[int, Field(ge=1, le=1024)]
Match = Literal["uniform", "layer"]
Keys = Mapping[str, Any]  # the type of each

# Their fields have defaults, which would take the place of a lost one.
OF_METRIC = dict.fromkeys(("ci", "n", "threshold", "verdict", "borderline", "baseline", "protocol"), Any)
OF_PROTOCOL = dict.fromkeys(("settings", "error"), Any)
# The rest are keys of the config and of the provenance, by how far the job got.
CONFIG: Keys = {
    **dict.fromkeys(("model.name", "ablation.name"), str),
    **dict.fromkeys(("circuit.path", "circuit.helpful", "prompts.path", "prompts.task"), str | None),
    **dict.fromkeys(("wandb.project", "wandb.entity"), str | None),
    **{"circuit.positions": bool, "circuit.top_k": int | None, "protocol": dict, "strict": bool},
    **{"baseline.sets": int, "baseline.prompts": int, "baseline.match": Match},
}
OF_JOB: Keys = {
    **{"overrides": dict[str, str], "sweep": str | None},
    **dict.fromkeys(("command", "engine", "engine_note", "device"), str | None),
    **{"created": str, "versions": dict[str, str], "versions.circuiteval": str},
    **{"seed": int, "resamples": int, "engine_discrepancy": float | None},
}
OF_MODEL: Keys = {"model": str, "revision": str, "dtype": str, "bos": bool, "n_layers": Size, "n_heads": Size}
OF_CIRCUIT: Keys = {
    **dict.fromkeys(("circuit", "circuit_hash"), str),
    **dict.fromkeys(("circuit_nodes", "circuit_roles"), dict[str, list[str]]),
    **dict.fromkeys(("circuit_source", "score_convention", "task"), str | None),
}
OF_EDGES: Keys = {
    **{"circuit_edges": list[str], "circuit_scores": list[float | None] | None},
    **{"parallel": bool, "edges_before_pruning": int},
}
OF_PROMPTS: Keys = {
    **{"prompts_hash": str, "prompts_n": int, "prompts_dropped": int},
    **{"ablation": str, "reference": Literal["counterfactuals", "prompts", "none"]},
}
# Keys that a result may lack, each with those that come with it.
WHERE_GIVEN: Mapping[str, Keys] = {
    **{key: {key: OF_JOB[key]} for key in ("overrides", "sweep")},
    "edit": {"edit": str | None, "edit_description": str | None},
    "counterfactual": {"counterfactual": str, "counterfactual_description": str},
    "fitted_hash": {"fitted_hash": str | None, "fitted_n": int | None},
    "prompt_families": {"prompt_families": int},
    "match": {"match": Match},
}


def check_json(record: Any) -> None:
    """Checks what must hold before the record is migrated and typed."""
    if not isinstance(record, dict):
        raise ValueError("it holds no mapping")
    level: list[Any] = [record]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inner for value in values if isinstance(value, dict | list)]
    if level:
        raise ValueError(f"it is nested more than {DEEPEST} deep")
    _require(record, "", {"schema_version": Annotated[int, Field(ge=1)]})


def check_record(record: dict[str, Any]) -> None:
    """Checks the keys that `StoredResult` leaves open."""
    _require(record, "", {"metrics": list[dict], "protocols": dict[str, dict], "config": dict, "provenance": dict})
    for i, metric in enumerate(record["metrics"]):
        _require(metric, f"metrics.{i}.", OF_METRIC)
    for name, info in record["protocols"].items():
        _require(info, f"protocols.{name}.", OF_PROTOCOL)
    made, began = record["provenance"], bool(record["protocols"])
    needed: dict[str, Any] = {}
    if record["config"] or began:  # A job of a sweep has neither if its config was refused.
        _require(record["config"], "config.", CONFIG)
        needed |= OF_JOB
    if began:
        needed |= OF_MODEL
    if record.get("universe") or "circuit_nodes" in made:
        needed |= {**OF_MODEL, **OF_CIRCUIT, "universe": int}
        _require(record, "", {"universe": Universe | Literal["edges"]} if record["schema_version"] > 1 else {})
    if record.get("universe") == EDGES:
        _require(record["config"], "config.", {"circuit.top_edges": int | None, "circuit.select": str})
        needed |= OF_EDGES
    if made.keys() & OF_PROMPTS:
        needed |= OF_PROMPTS
    for key in made.keys() & WHERE_GIVEN:
        needed |= WHERE_GIVEN[key]
    _require(made, "provenance.", needed)


def check_agreement(result: Result) -> None:
    """Checks that the parts of a result refer to each other."""
    tests = [claim.test for claim in result.claims if claim.test]
    notes = [each.protocol for each in (*result.caveats, *result.method_notes) if each.protocol]
    named = [*result.verdicts, *(metric.protocol for metric in (*result.metrics, *tests)), *notes]
    _require_all("protocols", named, result.protocols)
    _require_all("verdicts", result.protocols, result.verdicts)
    judged = [name for name, verdict in result.verdicts.items() if verdict != "info"]
    _require_all("metrics", judged, {metric.protocol for metric in result.metrics})
    if other := {claim.name for claim in result.claims} - RULES.keys():
        raise ValueError(f"claims: {shown(min(other))} is no claim")
    for metric in (*result.metrics, *tests):
        if metric.passes_at and not metric.passes_at.bounds:
            raise ValueError(f"the threshold of {metric.id} has no bound")
    if result.universe:
        selection_of(result)


def _require(values: dict[str, Any], prefix: str, keys: Keys) -> None:
    for key, kind in keys.items():
        if (value := value_at(values, key)) is ...:
            raise ValueError(f"{prefix}{key} is missing")
        try:
            _adapter(kind).validate_python(value, strict=True)
        except ValidationError as error:
            raise ValueError(first_fault(error, prefix + key)) from None


def _require_all(part: str, protocols: Iterable[str], present: Collection[str]) -> None:
    if missing := set(protocols) - set(present):
        raise ValueError(f"{part} has nothing for {shown(min(missing))}")


def first_fault(error: ValidationError, *place: str) -> str:
    first = error.errors()[0]
    return f"{'.'.join([*place, *map(str, first['loc'])])}: {first['msg']}"


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
