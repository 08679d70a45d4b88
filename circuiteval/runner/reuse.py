"""Finds a protocol's earlier findings again, and only when nothing that they depend on has changed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from circuiteval.core import CONF, DATA, InputError, Progress, digest, file_digest, listed
from circuiteval.core.command_line import command_line
from circuiteval.protocols import Findings, Needs
from circuiteval.results import Result, selection_of
from circuiteval.results.identity import group_by_setup, identity
from circuiteval.results.setup import Setup, present
from circuiteval.results.store import RESULT_FILE, load_result, load_results
from circuiteval.runner.job import Job, files_in
from circuiteval.runner.selection import Selected

FRAMEWORK_VERSION = 6  # raise it when what all protocols share changes their figures, such as the intervals
NOT_SETUP = ("protocol", "sweeps", "hydra")  # the overrides that say what to run, and not on what
STORED_KEY = re.compile(rb'"key":\s*"(\w+)"')


def protocol_keys(selected: Sequence[Selected], job: Job, setup: Setup) -> dict[str, str]:
    """Return for each protocol, in their order, a hash of all that its figures depend on."""
    keys: dict[str, str] = {}
    for each in selected:
        protocol = each.protocol
        settings = each.settings.model_dump()
        keys[each.name] = digest(
            {
                "protocol": [each.name, protocol.version, FRAMEWORK_VERSION, setup.job.versions["circuiteval"]],
                "settings": settings,
                "files": [file_digest(path) for path in files_in(settings)],
                "own": protocol.inputs(each.settings),
                "inputs": _inputs(protocol.needs, job, setup),
                "built_in": _built_in_data(),
                "after": [keys.get(name) for name in (*protocol.upstream, *protocol.follows)],
            }
        )
    return keys


def _inputs(needs: Needs, job: Job, setup: Setup) -> list[object]:
    """Return what a protocol with these needs takes from the job."""
    model = present(setup.model)
    inputs: list[object] = [model.name, model.revision, model.edit, model.dtype, model.bos]
    inputs += [setup.job.seed, setup.job.resamples, job.config.engine]
    if needs.circuit:
        circuit = present(setup.circuit)
        inputs += [circuit.hash, circuit.selection.digest, circuit.roles, circuit.task]
        inputs.append(job.config.baseline.model_dump())
    if needs.prompts:
        prompts = present(setup.prompts)
        inputs += [prompts.hash, prompts.excluded_hash, prompts.ablation_hash, prompts.fitted_hash]
        inputs += [job.config.prompts.multi_token, job.config.prompts.align, prompts.scoring]
        # Tables name prompts by their row in the file, and some protocols draw more prompts from its templates.
        inputs += [file_digest(path) for path in files_in(job.config.prompts.path)]
    return inputs


def find_earlier(keys: Mapping[str, str], roots: Iterable[Path], progress: Progress) -> dict[str, Result]:
    """Return the newest result below `roots` that finished each protocol with its key."""
    holding = []
    for file in {file.resolve() for root in roots for file in root.rglob(RESULT_FILE)}:
        # Another run may be moving it, or it may be another user's.
        with suppress(OSError):
            state = file.stat()
            if held := _keys_in(file, state.st_mtime_ns, state.st_size).intersection(keys.values()):
                holding.append((state.st_mtime_ns, file, held))
    found: dict[str, Result] = {}
    for _, file, held in sorted(holding, reverse=True):
        if not (wanted := [name for name, key in keys.items() if key in held and name not in found]):
            continue
        try:
            result = load_result(file)
        except InputError as error:
            progress.announce(f"Not reused: {error}")
            continue
        finished = {name: info.key for name, info in result.protocols.items() if not info.error}
        found |= {name: result for name in wanted if finished.get(name) == keys[name]}
    if not found:
        progress.announce("Nothing to reuse: no earlier result has these inputs and settings.")
    return found


def check_source(source: str, result: Result) -> None:
    """Refuse a folder of results unless one has the set-up of `result`, or the job would silently judge another."""
    stored, skipped = load_results(Path(source).expanduser())
    fullest = [group[0] for group in group_by_setup([each for each in stored if each.setup.circuit])]
    if not fullest:
        raise InputError(" ".join([f"No result in {source} is about a circuit. Give another folder.", *skipped]))
    own = identity(result).items()
    nearest = min(fullest, key=lambda each: len(identity(each).items() - own))
    if differing := [key.replace("_", " ") for key, value in identity(nearest).items() if (key, value) not in own]:
        remedy = "give its model, circuit, prompts, ablation and seed."
        if nearest.arguments and result.arguments:
            protocol = [word for word in result.arguments if word.lstrip("+").startswith("protocol")]
            setup = [word for word in nearest.arguments if not word.lstrip("+").startswith(NOT_SETUP)]
            remedy = f"run: {command_line([*protocol, *setup])}"
        problem = (
            f"No result in {source} has this job's set-up. The nearest, {nearest.folder}, differs in "
            f"{listed(differing)}. To judge this job's set-up, leave out the source. To use that result, {remedy}"
        )
        raise InputError(" ".join([*skipped, problem]))


def findings_in(result: Result, each: Selected) -> Findings:
    """Return the findings from which a stored protocol's part of the result was made."""
    name = each.name
    metrics = [metric for metric in result.metrics if metric.protocol == name]
    return Findings(
        name,
        metrics=metrics,
        replicates={metric.id: result.replicates[metric.id] for metric in metrics if metric.id in result.replicates},
        tables={key.partition(".")[2]: table for key, table in result.tables.items() if key.startswith(f"{name}.")},
        reading=result.protocols[name].reading,
        flags=list(result.protocols[name].flagged),
        found=selection_of(result) if each.protocol.search else None,
    )


@cache
def _keys_in(file: Path, *state: int) -> frozenset[str]:
    """Return a result's keys without parsing it. A sweep's jobs share the answer until the file's `state` changes."""
    return frozenset(key.decode() for key in STORED_KEY.findall(file.read_bytes()))


@cache
def _built_in_data() -> str:
    files = [*DATA.rglob("*"), *(CONF / "circuit").iterdir()]
    return digest(sorted((file.name, file_digest(file)) for file in files if file.is_file()))
