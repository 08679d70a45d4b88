"""Runs and sweeps: checks the config, hands it to Hydra, and closes with what was stored."""

import os
import sys
from datetime import datetime
from pathlib import Path

import hydra
from hydra.types import RunMode
from omegaconf import DictConfig

from circuiteval.cli.arguments import Arguments, key_of, parse_arguments, parse_override, quoted
from circuiteval.cli.compose import composed, config_errors, job_from, search_path
from circuiteval.cli.listing import print_group
from circuiteval.cli.status import BAD_INPUT, CRASHED, exit_status
from circuiteval.cli.task import task
from circuiteval.core import CONF, InputError
from circuiteval.reporting.console import say, say_error, warn
from circuiteval.reporting.sweep_summary import close_sweep
from circuiteval.results.store import load_result, load_results, result_files
from circuiteval.runner.selection import names_protocol, select


def launch(argv: list[str]) -> int:
    arguments = parse_arguments(argv)
    config, axes = _first_job(arguments)
    if "protocol" not in config or not names_protocol(config.protocol):
        job_from(config, config.hydra)
        print_group(arguments, "protocol")
        say("Choose one, as in: python -m circuiteval +protocol=c20")
        return BAD_INPUT if argv else 0
    multirun = arguments.multirun or config.hydra.mode == RunMode.MULTIRUN
    _check_jobs(arguments, axes, multirun)
    if arguments.show:
        _hydra(arguments, [values[0] for values in axes.values()], None)
        return 0

    kind = "sweep" if multirun else "run"
    with config_errors():
        folder = Path(config.hydra[kind].dir).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder {folder}: {error.strerror}. Set hydra.{kind}.dir.") from None
    overrides = [text for text in arguments.overrides if key_of(text) != f"hydra.{kind}.dir"]
    overrides.append(f"hydra.{kind}.dir={quoted(str(folder))}")
    if not multirun:
        _hydra(arguments, overrides, None)
        return exit_status([load_result(folder, tables=False)])
    return _sweep(arguments, overrides, folder)


def _sweep(arguments: Arguments, overrides: list[str], folder: Path) -> int:
    # W&B's filters mangle an = in a group's name, so it isn't named after the overrides.
    name = f"sweep-{datetime.now():%Y%m%d-%H%M%S-%f}"
    lost = False
    try:
        _hydra(arguments, ["-m", *overrides], name)
    except InputError:
        raise
    except Exception as error:  # A job keeps its own errors, so this is a worker that died, or the launcher.
        say_error(f"The launcher failed: {type(error).__name__}: {error}")
        lost = True
    stored, skipped = load_results(folder) if result_files(folder) else ([], [])
    for message in skipped:
        warn(message)
    results = [result for result in stored if result.provenance["sweep"] == name]
    if results:
        close_sweep(results, folder, skipped)
    return CRASHED if lost else exit_status(results)


def _first_job(arguments: Arguments) -> tuple[DictConfig, dict[str, list[str]]]:
    """The config of the first job, and every override that each key takes, a preset's included."""
    axes = {key_of(text): _alternatives(text) for text in arguments.overrides}
    config = composed(arguments, [values[0] for values in axes.values()])
    if arguments.multirun or config.hydra.mode == RunMode.MULTIRUN:
        preset = config.hydra.sweeper.get("params") or {}
        axes = {key_of(key): _alternatives(f"{key}={value}") for key, value in preset.items()} | axes
        if preset:
            config = composed(arguments, [values[0] for values in axes.values()])
    return config, axes


def _alternatives(text: str) -> list[str]:
    override = parse_override(text)
    if not override.is_discrete_sweep():
        return [text]
    key = override.get_key_element()
    if override.value_type and override.value_type.name == "GLOB_CHOICE_SWEEP":
        raise InputError(f"{key_of(text)} has a glob. List its options, separated by commas.")
    return [f"{key}={value}" for value in override.sweep_string_iterator()] or [text]


def _check_jobs(arguments: Arguments, axes: dict[str, list[str]], multirun: bool) -> None:
    """A mistake in any swept value shows before the first job starts."""
    swept = [key for key, values in axes.items() if len(values) > 1]
    if swept and not multirun:
        raise InputError(f"{swept[0]} has several values. Add -m to sweep over them, or write a list as [A,B].")
    if multirun and "WANDB_SWEEP_ID" in os.environ:
        raise InputError("Under `wandb agent`, all jobs of a process would share one W&B run. Leave out -m.")
    first = {key: values[0] for key, values in axes.items()}
    for changed in [{}, *({key: value} for key in swept for value in axes[key][1:])]:
        config = composed(arguments, list((first | changed).values()))
        select(job_from(config, config.hydra).config.protocol)


def _hydra(arguments: Arguments, argv: list[str], sweep: str | None) -> None:
    @hydra.main(str(CONF), "config", version_base="1.3")
    def application(config: DictConfig) -> None:
        task(config, arguments.config_dir, sweep)

    # Hydra reads sys.argv itself, and raises its errors only when this variable is set.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    before, sys.argv = sys.argv, ["circuiteval", *arguments.show, *argv, search_path(arguments)]
    try:
        with config_errors():
            application()
    finally:
        sys.argv = before
