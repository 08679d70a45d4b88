"""The built-in circuits, tasks and defaults in conf/, read without Hydra."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from circuiteval.circuits import StatedCircuit, circuit_from_data
from circuiteval.core import CONF, DATA, unknown
from circuiteval.prompts.readers.tasks import read_task
from circuiteval.prompts.templates.task import Task

GROUPS = ("model", "circuit", "protocol", "ablation", "prompts")


def options(group: str, root: Path = CONF) -> list[str]:
    return sorted(file.stem for file in (root / group).glob("*.yaml"))


def option(group: str, name: str) -> dict[str, Any]:
    if name not in options(group):
        raise unknown(group, name, options(group))
    return deepcopy(_settings_in(CONF / group / f"{name}.yaml"))


def base_config() -> dict[str, Any]:
    """Return conf/config.yaml, before any group is chosen."""
    return deepcopy(_settings_in(CONF / "config.yaml"))


@cache
def _settings_in(file: Path) -> dict[str, Any]:
    loaded: Any = OmegaConf.to_container(OmegaConf.load(file))
    return {key: value for key, value in loaded.items() if key not in ("defaults", "hydra")}


def circuit_names() -> list[str]:
    return [name for name in options("circuit") if "roles" in option("circuit", name)]


def circuit(name: str) -> StatedCircuit:
    if name not in circuit_names():
        raise unknown("circuit", name, circuit_names())
    return circuit_from_data(option("circuit", name), name)


def task_names() -> list[str]:
    return sorted(file.stem for file in (DATA / "tasks").glob("*.yaml"))


@cache
def task(name: str) -> Task:
    if name not in task_names():
        raise unknown("task", name, task_names())
    return replace(read_task(DATA / "tasks" / f"{name}.yaml"), name=name, built_in=True)
