"""Typed settings, and one clear message when a config doesn't fit them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from circuiteval.core.errors import InputError, unknown


class Schema(BaseModel):
    # Strict, so that `true` is never taken for 1, nor 10.10 for text.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)


def validated(schema: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    try:
        return schema.model_validate(dict(values))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(part) for part in problem["loc"]]
    key = prefix + ".".join(path)
    if problem["type"] == "extra_forbidden":
        owner: Any = schema
        for part in path[:-1]:
            owner = owner.model_fields[part].annotation
        stem = key.removesuffix(path[-1])
        raise unknown("key", key, [stem + name for name in getattr(owner, "model_fields", ())])
    if problem["type"] == "missing":
        raise InputError(f"{key} needs a value. Give it as {key}=VALUE.")
    hint = f" Quote text that looks like a number: \"{key}='TEXT'\"." if problem["type"] == "string_type" else ""
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    where = f"{key}={problem['input']!r}" if path else prefix.rstrip(".")
    raise InputError(f"Bad setting {where}: {message[0].lower()}{message[1:]}.{hint}")
