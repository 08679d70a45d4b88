"""Composing Hydra's config, and turning it into a `Job`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from circuiteval.catalogue import GROUPS
from circuiteval.cli.arguments import Arguments, key_of, quoted
from circuiteval.core import CONF, ROOT, InputError, validated
from circuiteval.protocols.framework.registry import members_of, protocols
from circuiteval.protocols.own.finding import look_for_targets_in
from circuiteval.runner.job import Job, RunConfig

# Interpolation is for settings such as paths. These hold users' text, which stays as it is.
AS_WRITTEN = ("protocol", "nodes", "edges", "roles", "at", "description", "source", "columns", "split")


def search_path(arguments: Arguments) -> str:
    folders = [ROOT, *([arguments.config_dir] if arguments.config_dir else [])]
    return f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in folders)}]"


@contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        lines = [line.strip() for line in str(error).split("\n\n")[0].splitlines()]
        said = " ".join(line for line in lines if not line.startswith(("full_key", "object_type", "reference_type")))
        cause = f" ({str(error.__cause__).splitlines()[0]})" if str(error.__cause__ or "") else ""
        hint = " Save config files as UTF-8." if isinstance(error, UnicodeError) else ""
        raise InputError(f"The config can't be composed: {said}{cause}{hint}") from None


@cache
def _store_bundles() -> None:
    """A bundle's file takes its members from here, so that it needn't list them."""
    for bundle in {bundle for spec in protocols().values() for bundle in spec.bundles}:
        ConfigStore.instance().store(bundle, members_of(bundle), group="protocol/members")


def composed(arguments: Arguments, overrides: Sequence[str]) -> DictConfig:
    _store_bundles()
    look_for_targets_in(arguments.config_dir)
    with config_errors(), initialize_config_dir(str(CONF), job_name="circuiteval", version_base="1.3"):
        return compose("config", [*overrides, search_path(arguments)], return_hydra_config=True)


def job_from(config: DictConfig, hydra: Any, config_dir: object = None, sweep: str | None = None) -> Job:
    """`hydra` is Hydra's own part of the config."""
    with config_errors():
        values = _plain(config, "")
    choices = {group: hydra.runtime.choices.get(group) for group in GROUPS}
    words = [text.replace("++", "", 1) if text.startswith("++") else text for text in hydra.overrides.task]
    words = [word for word in words if key_of(word) != "resume"]
    # A preset may set other keys too, so its job is repeated through it.
    words += ["hydra.mode=RUN"] if "sweeps" in map(key_of, words) else []
    words += ["--config-dir", str(config_dir)] if config_dir else []
    return Job(validated(RunConfig, {"protocol": {}, **values}), choices, given_overrides(hydra), words, sweep)


def given_overrides(hydra: Any) -> dict[str, str]:
    given = {key_of(text): text.partition("=")[2] for text in hydra.overrides.task}
    return {key: value.strip("'") for key, value in given.items() if key not in ("sweeps", "resume")}


def _plain(config: DictConfig, prefix: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    written: Any = OmegaConf.to_container(config, resolve=False)
    for key, raw in written.items():
        if key == "hydra":
            continue
        if raw == "???":
            raise InputError(f"{prefix}{key} needs a value. Give it as {prefix}{key}=VALUE.")
        if key in AS_WRITTEN:
            values[key] = raw
        elif isinstance(raw, dict):
            values[key] = _plain(config[key], f"{prefix}{key}.")
        else:
            values[key] = raw if isinstance(raw, list) else config[key]
    return values
