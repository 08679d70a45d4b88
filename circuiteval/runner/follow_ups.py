"""The commands that a result offers: a flag's next steps, a follow-up again, and a run on a protocol's files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.core import value_at
from circuiteval.core.command_line import command_line, override_value
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Flag
from circuiteval.runner.job import Job

CARRIED = ("baseline.sets", "baseline.prompts", "baseline.match", "batch_size", "cache_mb")


def with_commands(flags: Sequence[Flag], protocol: str, job: Job, provenance: Mapping[str, Any]) -> list[Flag]:
    if job.model is not None or not flags:
        return list(flags)
    same, defaults = _same_model(job, provenance), catalogue.option("protocol", protocol)

    def command(name: str, overrides: Mapping[str, Any]) -> str:
        return command_line([f"+protocol={name}", *same, *_words(overrides)])

    def spelled(flag: Flag) -> Flag:
        if flag.repeat is not None:
            own = {f"protocol.{key}": to for key, to in flag.repeat.items() if to != defaults[key]}
            flag = replace(flag, command=command(protocol, own))
        steps = [replace(step, command=command(step.protocol, _given(step.overrides))) for step in flag.steps]
        return replace(flag, steps=steps)

    return list(map(spelled, flags))


def next_command(step: NextStep | None, job: Job, provenance: Mapping[str, Any], folder: Path | None) -> Flag | None:
    if step is None or folder is None:
        return None
    if job.model is not None or step.protocol is None:
        return Flag(step.text)
    # The command goes into the report, which shouldn't name a user's home.
    folder = folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder
    own: dict[str, Any] = {}
    for key, name in step.files.items():
        path = str(folder / name)
        own |= {key: "file", f"{key}.path": path} if key in catalogue.GROUPS else {key: path}
    own |= _given(step.overrides) | _given({"ablation": provenance.get("ablation")})
    same = [word for word in _same_model(job, provenance) if word.partition("=")[0] not in own]
    return Flag(
        step.text, command=command_line([f"+protocol={step.protocol}", *_words(own), *same, *_changed(job, CARRIED)])
    )


def _given(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {key: to for key, to in overrides.items() if to is not None}


def _words(overrides: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={to if key in catalogue.GROUPS else override_value(key.rpartition('.')[2], to)}"
        for key, to in overrides.items()
    ]


def _same_model(job: Job, made: Mapping[str, Any]) -> list[str]:
    choice, name = job.choices.get("model"), made["model"]
    built_in = choice in catalogue.options("model") and catalogue.option("model", str(choice))["name"] == name
    words = [f"model={choice}"] if built_in else ["model=hf", f"model.name={name}"]
    words += [] if Path(name).is_dir() else [f"model.revision={made['revision']}"]
    words += _words(_given({"model.edit": job.config.model.edit}))
    words += [f"model.bos={str(made['bos']).lower()}", f"model.dtype={made['dtype']}"]
    return [*words, *_changed(job, ("engine", "device", "wandb.mode")), f"seed={job.config.seed}"]


def _changed(job: Job, keys: tuple[str, ...]) -> list[str]:
    """The overrides of those keys that don't have their default."""
    config, base = job.config.model_dump(), catalogue.base_config()
    return [f"{key}={value_at(config, key)}" for key in keys if value_at(config, key) != value_at(base, key)]
