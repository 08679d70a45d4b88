"""Runs and sweeps: checks the config, hands it to Hydra, and sums up the stored results."""

import math
import os
from functools import partial
from itertools import islice
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from circuiteval.cli.arguments import Arguments, key_of, literal, parse_arguments, parse_override
from circuiteval.cli.compose import composed, config_errors, job_from, run_hydra, search_path
from circuiteval.cli.listing import print_group
from circuiteval.cli.status import BAD_INPUT, CRASHED, exit_status
from circuiteval.cli.task import single_task, sweep_task
from circuiteval.core import InputError, listed
from circuiteval.core.limits import MOST_RUNS
from circuiteval.files.writing import writing_in
from circuiteval.reporting.console import say, say_error, warn
from circuiteval.reporting.publish import close_sweep
from circuiteval.results import Result
from circuiteval.results.folders import locked, move_earlier_sweep
from circuiteval.results.store import load_results, result_files
from circuiteval.runner.job import inputs_of, new_sweep_name
from circuiteval.runner.selection import names_protocol, select


def launch(argv: list[str]) -> int:
    arguments = parse_arguments(argv)
    config, axes = _first_job(arguments)
    chosen = "protocol" in config and names_protocol(config.protocol)
    multirun = arguments.multirun or config.hydra.mode == RunMode.MULTIRUN
    inputs = _check_jobs(arguments, config, axes, multirun) if chosen else set()
    if arguments.show:
        run_hydra([*(values[0] for values in axes.values()), search_path(arguments), *arguments.show])
        return 0
    if not chosen:
        job_from(config, config.hydra)
        print_group(arguments, "protocol")
        say("Choose one, as in: python -m circuiteval +protocol=c20")
        return BAD_INPUT if argv else 0

    kind = "sweep" if multirun else "run"
    with config_errors():
        folder = Path(config.hydra[kind].dir).expanduser()
    overrides = [text for text in arguments.overrides if key_of(text) != f"hydra.{kind}.dir"]
    overrides += [f"hydra.{kind}.dir={literal(str(folder))}", search_path(arguments)]
    # Hydra writes files of its own there.
    with locked(folder), writing_in(folder):
        if multirun:
            return _sweep(arguments, overrides, folder, inputs)
        results: list[Result] = []
        run_hydra(overrides, lambda config: results.append(single_task(config, arguments.config_dir)))
        return exit_status(results)


def _sweep(arguments: Arguments, overrides: list[str], folder: Path, inputs: set[Path]) -> int:
    if moved := move_earlier_sweep(folder, inputs):
        say(moved, "dim", stderr=True)
    name = new_sweep_name()
    failure = None
    status = None
    try:
        run_hydra(["-m", *overrides], partial(sweep_task, config_dir=arguments.config_dir, sweep=name))
    except InputError as error:
        failure = str(error)
        status = BAD_INPUT
    except Exception as error:  # A job keeps its own errors, so this is a worker that died, or the launcher.
        failure = f"The launcher failed: {type(error).__name__}: {error}"
        status = CRASHED
    stored, skipped = load_results(folder) if result_files(folder) else ([], [])
    for message in skipped:
        warn(message)
    if failure:
        say_error(failure)
        skipped.append(f"Jobs may be missing here. {failure}")
    results = [result for result in stored if result.setup.job.sweep == name]
    if results:
        close_sweep(results, folder, skipped, any(result.config.get("verbose") for result in results))
    return status or exit_status(results)


def _first_job(arguments: Arguments) -> tuple[DictConfig, dict[str, list[str]]]:
    """Return the config of the first job, and every override that each key takes, a preset's included."""
    axes = {key_of(text): _alternatives(text) for text in arguments.overrides}
    config = composed(arguments, [values[0] for values in axes.values()])
    if arguments.multirun or config.hydra.mode == RunMode.MULTIRUN:
        preset = config.hydra.sweeper.get("params") or {}
        axes = {key_of(key): _alternatives(f"{key}={value}") for key, value in preset.items()} | axes
        if preset:
            config = composed(arguments, [values[0] for values in axes.values()])
    return config, axes


def _alternatives(text: str) -> list[str]:
    """Return one override for each value that an override sweeps."""
    override = parse_override(text)
    if not override.is_discrete_sweep():
        return [text]
    key = override.get_key_element()
    if override.value_type and override.value_type.name == "GLOB_CHOICE_SWEEP":
        raise InputError(f"{key_of(text)} has a glob. List its options, separated by commas.")
    return [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MOST_RUNS + 1)] or [text]


def _check_jobs(arguments: Arguments, first_job: DictConfig, axes: dict[str, list[str]], multirun: bool) -> set[Path]:
    """Check every swept value before the first job starts, and return the files that the jobs read."""
    swept = [key for key, values in axes.items() if len(values) > 1]
    if swept and not multirun:
        raise InputError(f"{swept[0]} has several values. Add -m to sweep over them, or write a list as [A,B].")
    if math.prod(map(len, axes.values())) > MOST_RUNS:
        raise InputError(f"A sweep may have {MOST_RUNS:,} jobs, and this one has more. Shorten {listed(swept)}.")
    if multirun and "WANDB_SWEEP_ID" in os.environ:
        raise InputError("Under `wandb agent`, all jobs of a process would share one W&B run. Leave out -m.")
    first = {key: values[0] for key, values in axes.items()}
    inputs: set[Path] = set()
    for changed in [{}, *({key: value} for key in swept for value in axes[key][1:])]:
        config = composed(arguments, list((first | changed).values())) if changed else first_job
        job = job_from(config, config.hydra)
        inputs |= inputs_of(job, select(job.config.protocol))
    return inputs
