"""The commands that a result offers: a flag's next steps, a follow-up again, and a run on a protocol's files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.config import key_kind
from circuiteval.core import value_at
from circuiteval.core.command_line import command_line, spelled_value
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Flag
from circuiteval.results.setup import Setup, present
from circuiteval.runner.job import Job

CARRIED = ("baseline.sets", "baseline.prompts", "baseline.match", "batch_size", "cache_mb")  # into the next run


def with_commands(flags: Sequence[Flag], protocol: str, job: Job, setup: Setup) -> list[Flag]:
    """Return the flags with the commands that repeat them and take them further. No command names a loaded model."""
    if job.model is not None or not flags:
        return list(flags)
    same_model = _same_model(job, setup)
    defaults = catalogue.option("protocol", protocol)

    def command(name: str, overrides: Mapping[str, Any]) -> str:
        return command_line([f"+protocol={name}", *same_model, *_arguments(overrides)])

    def with_command(flag: Flag) -> Flag:
        if flag.repeat is not None:
            changed = {f"protocol.{key}": value for key, value in flag.repeat.items() if value != defaults[key]}
            flag = replace(flag, command=command(protocol, changed))
        steps = [replace(step, command=command(step.protocol, _without_none(step.overrides))) for step in flag.steps]
        return replace(flag, steps=steps)

    return list(map(with_command, flags))


def next_command(step: NextStep | None, job: Job, setup: Setup, folder: Path | None) -> Flag | None:
    """Return the run to make on the files that a protocol wrote into `folder`, with its command where there is one."""
    if step is None or folder is None:
        return None
    if job.model is not None or step.protocol is None:
        return Flag(step.text)
    # The command goes into the report, which shouldn't name a user's home.
    folder = folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder
    overrides: dict[str, Any] = {}
    for key, name in step.files.items():
        path = str(folder / name)
        overrides |= {key: "file", f"{key}.path": path} if key in catalogue.GROUPS else {key: path}
    overrides |= _without_none(step.overrides)
    if setup.prompts:
        overrides["ablation"] = setup.prompts.ablation
    same_model = [argument for argument in _same_model(job, setup) if argument.partition("=")[0] not in overrides]
    arguments = [f"+protocol={step.protocol}", *_arguments(overrides), *same_model, *_non_default(job, CARRIED)]
    return Flag(step.text, command=command_line(arguments))


def _without_none(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in overrides.items() if value is not None}


def _arguments(overrides: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={value if key in catalogue.GROUPS else spelled_value(value, key_kind(key))}"
        for key, value in overrides.items()
    ]


def _same_model(job: Job, setup: Setup) -> list[str]:
    """Return the arguments that load the same weights in the same way, with the same seed."""
    model = present(setup.model)
    choice = job.choices.get("model")
    built_in = choice in catalogue.options("model") and catalogue.option("model", str(choice))["name"] == model.name
    arguments = [f"model={choice}"] if built_in else ["model=hf", f"model.name={model.name}"]
    if not Path(model.name).is_dir():
        arguments.append(f"model.revision={model.revision}")
    arguments += _arguments(_without_none({"model.edit": job.config.model.edit}))
    arguments += [f"model.bos={str(model.bos).lower()}", f"model.dtype={model.dtype}"]
    return [*arguments, *_non_default(job, ("engine", "device", "wandb.mode")), f"seed={job.config.seed}"]


def _non_default(job: Job, keys: Sequence[str]) -> list[str]:
    config = job.config.model_dump()
    defaults = catalogue.base_config()
    return [f"{key}={value_at(config, key)}" for key in keys if value_at(config, key) != value_at(defaults, key)]
