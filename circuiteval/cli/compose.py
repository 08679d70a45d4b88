"""Calling Hydra, and turning the config that it composes into a `Job`."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from hydra import compose, initialize_config_dir, main
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from circuiteval.catalogue import GROUPS, base_config
from circuiteval.cli.arguments import Arguments, as_typed, key_of, literal, unquoted
from circuiteval.config import RunConfig, key_kind
from circuiteval.core import CONF, ROOT, InputError, validated
from circuiteval.core.command_line import unescaped
from circuiteval.core.schema import PATH_KINDS, Kind
from circuiteval.files.json_text import too_deep
from circuiteval.protocols.framework.registry import members_of, protocols
from circuiteval.protocols.own.finding import look_for_targets_in
from circuiteval.runner.job import Job

# Interpolation is for settings such as paths. These hold users' text, which stays as it is.
AS_WRITTEN = (Kind.TEXT, Kind.DATA, Kind.COMPONENTS)


def search_path(arguments: Arguments) -> str:
    folders = [ROOT, *([arguments.config_dir] if arguments.config_dir else [])]
    return f"hydra.searchpath=[{','.join(literal(f'file://{folder}') for folder in folders)}]"


@contextmanager
def config_errors() -> Iterator[None]:
    """Raise the errors of Hydra, OmegaConf and YAML as an `InputError`."""
    try:
        yield
    except RecursionError:
        raise InputError(f"The config can't be composed. {too_deep()}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        lines = [line.strip() for line in str(error).split("\n\n")[0].splitlines()]
        said = " ".join(line for line in lines if not line.startswith(("full_key", "object_type", "reference_type")))
        cause = f" ({str(error.__cause__).splitlines()[0]})" if str(error.__cause__ or "") else ""
        hint = " Save config files as UTF-8." if isinstance(error, UnicodeError) else ""
        raise InputError(f"The config can't be composed: {said}{cause}{hint}") from None


@cache
def _store_bundles() -> None:
    """Store each bundle's members in Hydra, so that its file needn't list them."""
    for bundle in {bundle for spec in protocols().values() for bundle in spec.bundles}:
        ConfigStore.instance().store(bundle, members_of(bundle), group="protocol/members")


def composed(arguments: Arguments, overrides: Sequence[str]) -> DictConfig:
    """Return the config as the first job will see it, so that `${hydra:...}` has a value."""
    _store_bundles()
    look_for_targets_in(arguments.config_dir)
    with config_errors(), initialize_config_dir(str(CONF), job_name="circuiteval", version_base="1.3"):
        config = compose("config", [*overrides, search_path(arguments)], return_hydra_config=True)
    config.hydra.job.num = 0
    config.hydra.job.id = "0"
    config.hydra.runtime.output_dir = config.hydra.runtime.cwd
    HydraConfig.instance().set_config(config)
    return config


def run_hydra(argv: Sequence[str], job: Callable[[DictConfig], None] = lambda config: None) -> None:
    """Hand a command line to Hydra, which calls `job` with each config."""
    _store_bundles()
    # Hydra reads sys.argv itself, and raises its errors only when this variable is set.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with patch.object(sys, "argv", ["circuiteval", *argv]), config_errors():
        main(str(CONF), "config", version_base="1.3")(job)()


def job_from(config: DictConfig, hydra: Any, config_dir: object = None, sweep: str | None = None) -> Job:
    """Return the checked job of a composed config. `hydra` is Hydra's own part of the config."""
    with config_errors():
        values = _plain(config, "", launch_folder(hydra) if hydra.job.chdir else None, as_written=False)
    choices = {group: hydra.runtime.choices.get(group) for group in GROUPS}
    given = [text.removeprefix("++").partition("=") for text in _unresolved(hydra.overrides.task)]
    words = [name + sign + as_typed(key_of(name), value) for name, sign, value in given if key_of(name) != "resume"]
    # A preset may set other keys too, so its job is repeated through it.
    words += ["hydra.mode=RUN"] if "sweeps" in map(key_of, words) else []
    words += ["--config-dir", str(config_dir)] if config_dir else []
    config_of_run = validated(RunConfig, _with_defaults(base_config() | {"protocol": {}}, values))
    return Job(config_of_run, choices, given_overrides(hydra), words, sweep)


def launch_folder(hydra: Any) -> Path:
    """Return where the command was typed. With `hydra.job.chdir=true`, a job works elsewhere."""
    return Path(_unresolved(hydra.runtime)["cwd"])


def given_overrides(hydra: Any) -> dict[str, str]:
    given = {key_of(text): text.partition("=")[2] for text in _unresolved(hydra.overrides.task)}
    return {key: unquoted(value) for key, value in given.items() if key not in ("sweeps", "resume")}


def _unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=False)


def _with_defaults(defaults: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Lay the values over the defaults, so that a key which `~key` took away has its default."""
    both = {key for key in values if isinstance(values[key], dict) and isinstance(defaults.get(key), dict)}
    return defaults | values | {key: _with_defaults(defaults[key], values[key]) for key in both}


def _plain(config: DictConfig, prefix: str, launched_in: Path | None, as_written: bool) -> dict[str, Any]:
    """Return a section as plain values. In a protocol's settings, only the paths are interpolated."""
    values: dict[str, Any] = {}
    for key, raw in _unresolved(config).items():
        name = f"{prefix}{key}"
        kind = key_kind(name)
        stays = as_written or name == "protocol" or kind in AS_WRITTEN
        if name == "hydra":
            continue
        if raw == "???" and not as_written:
            raise InputError(f"{name} needs a value. Give it as {name}=VALUE.")
        if isinstance(raw, dict):
            values[key] = _plain(config[key], f"{name}.", launched_in, stays)
        elif kind in PATH_KINDS and isinstance(raw, str):
            values[key] = _anchored(launched_in, config[key])
        elif kind in PATH_KINDS and isinstance(raw, list) and all(isinstance(each, str) for each in raw):
            values[key] = [_anchored(launched_in, each) for each in config[key]]
        elif kind is Kind.PATH and isinstance(raw, list):
            values[key] = [_anchored(launched_in, each) for each in _unescaped(raw)]
        else:
            values[key] = _unescaped(raw) if stays or isinstance(raw, list) else config[key]
    return values


def _unescaped(raw: Any) -> Any:
    if isinstance(raw, dict):
        return {key: _unescaped(each) for key, each in raw.items()}
    if isinstance(raw, list):
        return list(map(_unescaped, raw))
    return unescaped(raw) if isinstance(raw, str) else raw


def _anchored(launched_in: Path | None, path: Any) -> Any:
    """Return a relative path as it was meant where it was typed. A built-in name is no path, and stays."""
    if isinstance(path, dict):
        return {key: _anchored(launched_in, each) for key, each in path.items()}
    is_there = launched_in and isinstance(path, str) and os.path.exists(launched_in / path)
    return os.path.join(str(launched_in), path) if is_there else path
