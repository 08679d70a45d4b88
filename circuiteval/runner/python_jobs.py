"""From the arguments of `evaluate` to its jobs, with no Hydra."""

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.circuits import StatedCircuit, circuit_from_data, read_circuit
from circuiteval.config import CircuitConfig, ModelConfig, RunConfig, key_kind
from circuiteval.core import InputError, listed, unknown, validated
from circuiteval.core.errors import is_path, wrong_type
from circuiteval.core.schema import Kind
from circuiteval.engine.ablations.methods import AUTO
from circuiteval.facts.circuit_prompts import FACTS_TASK
from circuiteval.files.frames import as_records, is_table, plain_data
from circuiteval.protocols.framework.registry import defaults_of, protocols
from circuiteval.protocols.own.finding import registered
from circuiteval.protocols.own.protocol import CUSTOM
from circuiteval.results.circuit import LoadedCircuit
from circuiteval.runner.job import Job, new_sweep_name
from circuiteval.runner.selection import select

Option = tuple[str, dict[str, Any]]  # a group's choice, and its settings

WANTED = {
    "model": "a name, a folder, a TransformerBridge or a Hugging Face causal model",
    "circuit": "a built-in name, a file, a list of nodes or edges, a dict of roles or None",
    "prompts": "a built-in task, a file, a list of dicts, a DataFrame, a Dataset or None",
    "protocols": "a name or a list of names, such as ['faith', 'c20']",
    "ablation": "a name or a list of names, such as ['mean', 'zero'], or None",
    "tokenizer": "a Hugging Face tokenizer or None",
    "settings": "a dict such as {'baseline.sets': 50}",
    "metrics": "a dict from names to functions of (logits, rows)",
}
SECTIONS = ("baseline", "wandb")
READING_KEYS = ("circuit.columns", "circuit.encoding", "circuit.helpful")
FIXED_BY_LOADING = ("model.dtype", "model.revision", "device")


def jobs_from(
    model: Any, circuit: Any, prompts: Any, protocol: Any, ablation: Any, tokenizer: Any, settings: Any, metrics: Any
) -> list[Job]:
    """Return a checked job for each ablation. A model that the caller holds is added later, by `with_model`."""
    metrics = _mapping("metrics", metrics)
    settings = {key: _setting(key, value) for key, value in _dotted(_mapping("settings", settings)).items()}
    options = {
        "model": _model(model, tokenizer, settings),
        "circuit": _named_or_file("circuit", circuit, "none"),
        "protocol": _protocols(protocol, bool(metrics)),
        "prompts": _named_or_file("prompts", prompts, "auto"),
    }
    if isinstance(protocol, str):
        _refuse_member_keys(options["protocol"], settings)
    ablation = AUTO if ablation is None else ablation
    ablations = {name: catalogue.option("ablation", name) for name in _ablations(ablation)}
    sweep = None if isinstance(ablation, str) else new_sweep_name()
    overrides = {key: "inline" if _holds_rows(key, value) else str(value) for key, value in settings.items()}
    jobs = []
    for name, defaults in ablations.items():
        chosen = options | {"ablation": (name, defaults)}
        # In a sweep, a setting such as `ablation.steps` is for the ablations that have it.
        of_others = {f"ablation.{key}" for each in ablations.values() for key in each if key not in defaults}
        config = _config(chosen, {key: value for key, value in settings.items() if key not in of_others})
        choices = {group: chosen[group][0] for group in catalogue.GROUPS}
        jobs.append(Job(config, choices, choices | overrides, sweep=sweep, metrics=metrics))
    select(jobs[0].config.protocol, metrics)  # refuses bad settings before any model loads

    held: dict[str, Any] = {}
    if options["circuit"][0] == "inline":
        held["circuit"] = _held_circuit(circuit, jobs[0].config.circuit)
    if options["prompts"][0] == "inline":
        # A generator would be empty for the second job.
        held["prompts"] = as_records(prompts) if isinstance(prompts, Iterator) else prompts
    return [replace(job, **held) for job in jobs]


def circuit_from(source: Any, settings: Any) -> StatedCircuit:
    """Read the circuit that `evaluate` would, with the settings that say how a file is read."""
    settings = {key: _setting(key, value) for key, value in _mapping("settings", settings).items()}
    if others := settings.keys() - READING_KEYS:
        raise InputError(
            f"load_circuit takes only the settings {listed(READING_KEYS)}. Give {min(others)} to evaluate."
        )
    if source is None:
        raise wrong_type("circuit", WANTED["circuit"].removesuffix(" or None"), source)
    name, own = _named_or_file("circuit", source, "none")
    values = catalogue.base_config()["circuit"] | {key.removeprefix("circuit."): each for key, each in settings.items()}
    config = validated(CircuitConfig, values, "circuit.")
    if name == "file":
        return read_circuit(Path(own["path"]).expanduser(), config.helpful, config.encoding, config.columns)
    if name == "inline":
        return _held_circuit(source, config)
    return circuit_from_data(own, name, config.helpful, config.columns)


def _held_circuit(circuit: Any, config: CircuitConfig) -> StatedCircuit:
    if not isinstance(circuit, LoadedCircuit):
        data = as_records(circuit) if is_table(circuit) else circuit
        return circuit_from_data(data, "inline", config.helpful, config.columns)
    if given := [key for key in READING_KEYS if getattr(config, key.removeprefix("circuit."))]:
        raise InputError(
            f"{given[0]} says how a file is read, and this circuit has been read. Give it to load_circuit."
        )
    return circuit.stated


def with_model(jobs: list[Job], model: Any, tokenizer: Any) -> list[Job]:
    """Return the jobs, sharing the caller's model if it is one that is already loaded."""
    if is_path(model):
        return jobs
    from circuiteval.models.model import adopt_model

    loaded = adopt_model(model, tokenizer, jobs[0].config.model.bos)
    found = {"name": loaded.info.name, "dtype": str(loaded.dtype).removeprefix("torch.")}
    own = validated(ModelConfig, jobs[0].config.model.model_dump() | found, "model.")
    return [replace(job, config=job.config.model_copy(update={"model": own}), model=loaded) for job in jobs]


def _config(options: Mapping[str, Option], settings: Mapping[str, Any]) -> RunConfig:
    values = catalogue.base_config()
    values["wandb"]["mode"] = "disabled"
    for group, (_, own) in options.items():
        values[group] = values.get(group, {}) | deepcopy(own)
    for key, value in settings.items():
        _set(values, key, deepcopy(value))
    return validated(RunConfig, values)


def _model(model: Any, tokenizer: Any, settings: Mapping[str, Any]) -> Option:
    if is_path(model):
        if tokenizer is not None:
            raise InputError("tokenizer= is for a model that is already loaded. A named model brings its own.")
        if isinstance(model, str) and model in catalogue.options("model"):
            return model, catalogue.option("model", model)
        return "hf", {"name": os.fspath(model)}
    if isinstance(model, type) or not hasattr(model, "parameters"):
        raise wrong_type("model", WANTED["model"], model)
    if tokenizer is not None and (isinstance(tokenizer, type) or not hasattr(tokenizer, "bos_token_id")):
        raise wrong_type("tokenizer", WANTED["tokenizer"], tokenizer)
    if fixed := settings.keys() & FIXED_BY_LOADING:
        raise InputError(f"{min(fixed)} can't change a model that is already loaded. Leave it out.")
    return "loaded", {"name": "loaded"}


def _named_or_file(group: str, given: Any, default: str) -> Option:
    if given is None:
        return default, {}
    if not is_path(given):
        if not _holds_several(given):
            raise wrong_type(group, WANTED[group], given)
        return "inline", {}
    if isinstance(given, str) and not Path(given).suffix and not os.path.isfile(given):
        names = catalogue.circuit_names() if group == "circuit" else [*catalogue.task_names(), FACTS_TASK]
        if given not in names:
            raise unknown(group, given, names)
        return given, catalogue.option(group, given)
    return "file", {"path": os.fspath(given)}


def _protocols(given: Any, has_metrics: bool) -> Option:
    names = _names("protocols", given)
    if not (names or has_metrics):
        raise InputError("protocols is empty. Name one, such as 'c20'.")
    built_in = catalogue.options("protocol")
    members = {}
    for name in names:
        if name not in (*built_in, *registered):
            raise unknown("protocol", name, [*built_in, *registered])
        if not (isinstance(given, str) or name in protocols() or name in registered):
            raise InputError(f"{name!r} is a bundle, which can't stand in a list. Pass protocols={name!r}.")
        members[name] = {"name": name} if name in registered else defaults_of(name)
    if isinstance(given, str):
        return given, members[given]
    label = "+".join(names) or CUSTOM
    return label, {**members, "name": label, "only": None}


def _refuse_member_keys(protocol: Option, settings: Mapping[str, Any]) -> None:
    """Refuse a key such as `protocol.c20.threshold` where c20 runs alone, and isn't the member of a list."""
    name, own = protocol
    for key in settings if name not in own else ():
        if key.startswith(prefix := f"protocol.{name}."):
            short = f"protocol.{key.removeprefix(prefix)}"
            raise InputError(f"{key!r} is for a list of protocols. Write {short!r}, or pass protocols=[{name!r}].")


def _ablations(given: Any) -> list[str]:
    if not (names := _names("ablation", given)):
        raise InputError("ablation is empty. Name one, such as 'mean'.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"ablation has {twice[0]!r} twice. List each once.")
    return names


def _names(argument: str, given: Any) -> list[str]:
    if isinstance(given, str):
        return [given]
    if not _holds_several(given):
        raise wrong_type(argument, WANTED[argument], given)
    if isinstance(given, Mapping) and any(given.values()):
        raise wrong_type(argument, f"{WANTED[argument]}, with any settings in settings=", given)
    names = list(given)
    for place, name in enumerate(names):
        if not isinstance(name, str):
            hint = " (register_protocol gives a function one)" if argument == "protocols" and callable(name) else ""
            raise wrong_type(f"{argument}[{place}]", f"a name{hint}", name)
    return list(map(str, names))


def _holds_several(value: Any) -> bool:
    is_text = isinstance(value, str | bytes | bytearray)
    return is_table(value) or (isinstance(value, Iterable) and not is_text and getattr(value, "ndim", 1) != 0)


def _mapping(argument: str, given: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise wrong_type(argument, WANTED[argument], given)
    for key in given or ():
        if not isinstance(key, str):
            raise wrong_type(f"Each key of {argument}", "a str", key)
    return dict(given or {})


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the sections, so that `{"baseline": {"sets": 5}}` leaves the other keys their defaults."""
    dotted: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = key in SECTIONS and isinstance(value, Mapping)
        dotted |= {f"{key}.{name}": each for name, each in value.items()} if is_section else {key: value}
    return dotted


def _holds_rows(key: str, value: Any) -> bool:
    return key_kind(key) is Kind.ROWS and _holds_several(value)


def _setting(key: str, value: Any) -> Any:
    """Return a setting as the data that JSON has, since the result stores every setting."""
    if _holds_rows(key, value):
        return plain_data(value)
    if is_path(value):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _setting(key, value.tolist())
    if isinstance(value, Mapping):
        return {name: _setting(key, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_setting(key, each) for each in value]
    if not isinstance(value, str | int | float | None):
        raise wrong_type(f"settings[{key!r}]", "text, a number, a bool, None, or a list or dict of those", value)
    return value


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. `OmegaConf.update` would refuse a prompt that holds `${`."""
    if key in catalogue.GROUPS:
        raise InputError(f"{key} is an argument of evaluate, not one of its settings.")
    *path, last = key.split(".")
    for part in path:
        values = values.setdefault(part, {})
        if not isinstance(values, dict):
            raise InputError(f"Unknown key {key!r}: {part} has no keys of its own.")
    values[last] = value
