"""`evaluate`: a run from Python, with no Hydra context."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.circuits import Circuit
from circuiteval.circuits.readers.files import circuit_from_data
from circuiteval.core import InputError, unknown, validated
from circuiteval.files.frames import as_records, is_table, plain_data
from circuiteval.protocols.fact_prompts import FACTS_TASK
from circuiteval.protocols.framework.registry import defaults_of, protocol_named
from circuiteval.protocols.own.finding import registered
from circuiteval.reporting.progress_bar import progress_display
from circuiteval.reporting.publish import publish, tracked
from circuiteval.results import Result
from circuiteval.runner.job import Job, RunConfig
from circuiteval.runner.run import Run

Option = tuple[str, dict[str, Any]]  # a group's choice, and its settings


def evaluate(
    model: Any = "gpt2",
    circuit: str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any] | None = None,
    prompts: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
    protocols: str | Sequence[str] = ("faith", "c20"),
    ablation: str = "mean",
    *,
    tokenizer: Any = None,
    settings: Mapping[str, Any] | None = None,
    metrics: Any = None,
    output: str | os.PathLike[str] | None = None,
) -> Result:
    """Runs protocols, and returns their result.

    Args:
        model: A built-in name, a Hugging Face name or folder, a `TransformerBridge`, or a Hugging Face model.
        circuit: A built-in name, a file, a list of nodes or a mapping of roles. None for protocols that need none.
        prompts: A built-in task, a file, a list of rows, a DataFrame or a Dataset. None takes the circuit's task.
        protocols: A protocol, a bundle such as "all", or a list of protocols.
        ablation: An ablation's name.
        tokenizer: The tokenizer of a Hugging Face model that is already loaded.
        settings: The command line's other keys, such as `{"seed": 1, "baseline.sets": 50}`.
        output: A folder for the result and its report. Without one, nothing is written.

    Raises:
        InputError: For bad input. If a protocol fails after others have finished, their findings are
            returned, with a warning, and the result's `status` and `error` say what happened.
    """
    options = {
        "model": _model(model),
        "circuit": _named_or_file("circuit", circuit, "none"),
        "protocol": _protocols(protocols),
        "ablation": (ablation, catalogue.option("ablation", ablation)),
        "prompts": _named_or_file("prompts", prompts, "auto"),
    }
    values = catalogue.base_config()
    values["wandb"]["mode"] = "disabled"
    for group, (_, own) in options.items():
        values[group] = values.get(group, {}) | own
    settings = {key: _setting(key, value) for key, value in (settings or {}).items()}
    for key, value in settings.items():
        _set(values, key, value)
    config = validated(RunConfig, values)
    if output is None and (config.resume or config.wandb.mode != "disabled"):
        raise InputError("resume and W&B need a folder. Pass output=.")

    given_circuit: Circuit | None = None
    if options["circuit"][0] == "inline":
        data = as_records(circuit) if is_table(circuit) else circuit
        given_circuit = circuit_from_data(data, "inline", config.circuit.helpful)
    given_prompts = prompts if options["prompts"][0] == "inline" else None
    loaded = None
    if options["model"][0] == "loaded":
        from circuiteval.models.model import adopt_model

        if fixed := {"model.dtype", "model.revision", "device"} & set(settings):
            raise InputError(f"{min(fixed)} can't change a model that is already loaded. Leave it out.")
        loaded = adopt_model(model, tokenizer, config.model.bos)
        found = {"name": loaded.info.name, "dtype": str(loaded.dtype).removeprefix("torch.")}
        config = validated(RunConfig, values | {"model": values["model"] | found})
    elif tokenizer is not None:
        raise InputError("tokenizer= is for a model that is already loaded. A named model brings its own.")

    choices = {group: name for group, (name, _) in options.items()}
    overrides = choices | {key: "inline" if _holds_rows(key, to) else str(to) for key, to in settings.items()}
    job = Job(
        config, choices, overrides, model=loaded, circuit=given_circuit, prompts=given_prompts, metrics=metrics or {}
    )
    return _finished(job, None if output is None else Path(output))


def _finished(job: Job, folder: Path | None) -> Result:
    with tracked(folder) as track, progress_display() as progress:
        run = Run(job, folder, progress, [folder] if folder else [], track)
        result = run.execute()
    if run.failure is not None:
        if all(info.error for info in result.protocols.values()):
            raise run.failure
        warnings.warn(f"A protocol didn't finish. {result.error}", RuntimeWarning, stacklevel=3)
    if folder:
        publish(result, folder)
    return result


def _model(model: Any) -> Option:
    if not isinstance(model, str | os.PathLike):
        return "loaded", {"name": "loaded"}
    if model in catalogue.options("model"):
        return str(model), catalogue.option("model", str(model))
    return "hf", {"name": os.fspath(model)}


def _named_or_file(group: str, given: object, default: str) -> Option:
    if given is None:
        return default, {}
    if not isinstance(given, str | os.PathLike):
        return "inline", {}
    if isinstance(given, str) and not Path(given).suffix and not os.path.isfile(given):
        names = catalogue.circuit_names() if group == "circuit" else [*catalogue.task_names(), FACTS_TASK]
        if given not in names:
            raise unknown(group, given, names)
        return given, catalogue.option(group, given)
    return "file", {"path": os.fspath(given)}


def _protocols(protocols: str | Sequence[str]) -> Option:
    names = [protocols] if isinstance(protocols, str) else list(protocols)
    if not names:
        raise InputError("protocols is empty. Name one, such as 'c20'.")
    if isinstance(protocols, str):
        return protocols, {"name": protocols} if protocols in registered else defaults_of(protocols)
    members = {name: {"name": name} if name in registered else defaults_of(protocol_named(name).id) for name in names}
    return "+".join(names), {**members, "name": "+".join(names), "only": None}


def _holds_rows(key: str, value: Any) -> bool:
    return key.endswith((".facts", ".topics")) and not isinstance(value, str | os.PathLike | None)


def _setting(key: str, value: Any) -> Any:
    """Rows become plain data, which the result stores as it stores any setting."""
    if _holds_rows(key, value):
        return plain_data(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    """Not `OmegaConf.update`, which would refuse a prompt that holds `${`."""
    if key in catalogue.GROUPS:
        raise InputError(f"{key} is an argument of evaluate, not one of its settings.")
    *path, last = key.split(".")
    for part in path:
        values = values.setdefault(part, {})
        if not isinstance(values, dict):
            raise InputError(f"Unknown key {key!r}: {part} has no keys of its own.")
    values[last] = list(value) if isinstance(value, tuple) else value
