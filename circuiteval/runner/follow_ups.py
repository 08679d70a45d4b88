"""The command that repeats a follow-up: the run's model, and the settings that its flag names."""

from dataclasses import replace
from pathlib import Path

from circuiteval import catalogue
from circuiteval.core.command_line import command_line, override_value
from circuiteval.models import ModelInfo
from circuiteval.results import Flag
from circuiteval.runner.job import Job


def with_command(flag: Flag, protocol: str, job: Job, info: ModelInfo) -> Flag:
    if flag.repeat is None or job.model is not None:
        return flag
    config, choice, base = job.config, job.choices.get("model"), catalogue.base_config()
    built_in = choice in catalogue.options("model") and catalogue.option("model", str(choice))["name"] == info.name
    words = [f"model={choice}"] if built_in else ["model=hf", f"model.name={info.name}"]
    words += [] if Path(info.name).is_dir() else [f"model.revision={info.revision}"]
    words += [f"model.bos={str(info.tokenizer.bos).lower()}", f"model.dtype={config.model.dtype}"]
    words += [f"{key}={getattr(config, key)}" for key in ("engine", "device") if getattr(config, key) != base[key]]
    words += [] if config.wandb.mode == base["wandb"]["mode"] else [f"wandb.mode={config.wandb.mode}"]
    defaults = catalogue.option("protocol", protocol)
    own = [f"protocol.{key}={override_value(key, to)}" for key, to in flag.repeat.items() if to != defaults[key]]
    return replace(flag, command=command_line([f"+protocol={protocol}", *words, f"seed={config.seed}", *own]))
