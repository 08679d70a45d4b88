"""Typed settings: the kinds of value that they hold, and one clear message when a config doesn't fit them."""

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from circuiteval.core.errors import InputError, TwoWordings, unknown
from circuiteval.core.messages import shown

YAML_FAULTS = {
    "missing": "is missing. Add it.",
    "string_type": "must be text. Put it in quotes if it begins with a brace.",
    "string_pattern_mismatch": "can't be a name. Use letters, digits and _, a letter first.",
    **dict.fromkeys(("dict_type", "model_type"), "must be a mapping."),
}


class Schema(BaseModel):
    # Strict, so that `true` is never taken for 1, nor 10.10 for text.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)
T = TypeVar("T")


class Kind(Enum):
    """How the value of a setting is read. Any other setting goes through Hydra's grammar and interpolation."""

    PATH = "a file or folder whatever signs its name holds, or else a name"
    ROWS = "a path, or rows that were given in Python"
    TEXT = "the user's words, which are never parsed"
    DATA = "a list, mapping or name that is parsed, but never interpolated"
    COMPONENTS = "data that lists nodes or edges, whose arrows need no quotes"


PATH_KINDS = (Kind.PATH, Kind.ROWS)

UserPath = Annotated[str, Kind.PATH]
UserRows = Annotated[str | list[Any] | dict[str, Any], Kind.ROWS]
UserText = Annotated[str, Kind.TEXT]
UserData = Annotated[T, Kind.DATA]


def kind_in(schema: type[Schema], key: str) -> Kind | None:
    """Return the kind with which a key such as `circuit.path` is annotated, or None if it has none."""
    name, _, rest = key.partition(".")
    parts = list(type_parts(schema, name))
    if not rest:
        return next((part for part in parts if isinstance(part, Kind)), None)
    sections = [part for part in parts if isinstance(part, type) and issubclass(part, Schema)]
    return kind_in(sections[0], rest) if sections else None


def type_parts(schema: type[Schema], name: str) -> Iterator[Any]:
    """Yield everything that a field's annotation is made of: types, marks, and the values of a `Literal`."""

    def parts(annotation: Any) -> Iterator[Any]:
        yield annotation
        for argument in get_args(annotation):
            yield from parts(argument)

    if field := schema.model_fields.get(name):
        yield from field.metadata
        yield from parts(field.annotation)


def validated(schema: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Return the checked settings, or refuse the first fault in the words of KEY=VALUE."""
    try:
        return schema.model_validate(dict(values), context={"prefix": prefix})
    except ValidationError as error:
        path, problem = _cause(schema, error, prefix)
    key = prefix + ".".join(path)
    if problem["type"] == "missing":
        raise TwoWordings(f"{key} needs a value. Give it as {key}=VALUE.", f"settings needs a value for {key!r}.")
    hint = f" Quote text that looks like a number: \"{key}='TEXT'\"." if problem["type"] == "string_type" else ""
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    where = f"{key}={problem['input']!r}" if path else prefix.rstrip(".")
    in_python = f"settings[{key!r}] = {shown(problem['input'])}" if path else where
    reason = f"{message[0].lower()}{message[1:]}."
    raise TwoWordings(f"Bad setting {where}: {reason}{hint}", f"Bad setting {in_python}: {reason}")


def validated_yaml(schema: type[S], value: object) -> S:
    """Return the checked mapping of a user's YAML file, or refuse the first fault in the words of that file."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        path, problem = _cause(schema, error)
    fault = YAML_FAULTS.get(problem["type"], f"is wrong: {problem['msg']}.")
    raise InputError(f"`{'.'.join(path).removesuffix('.[key]')}` {fault}" if path else f"It {fault}")


def _cause(schema: Any, error: ValidationError, prefix: str = "") -> tuple[list[str], Mapping[str, Any]]:
    # A misspelt key is also a missing one, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    if isinstance(worded := problem.get("ctx", {}).get("error"), InputError):
        raise worded from None
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        for part in path[:-1]:
            schema = schema.model_fields[part].annotation
        stem = prefix + "".join(f"{part}." for part in path[:-1])
        raise unknown("key", stem + path[-1], [stem + name for name in getattr(schema, "model_fields", ())])
    return path, problem


def value_at(config: Any, key: str) -> Any:
    """Return the value of a key such as `baseline.sets`, or `...` where there is none."""
    for part in key.split("."):
        config = config.get(part, ...) if isinstance(config, dict) else ...
    return config
