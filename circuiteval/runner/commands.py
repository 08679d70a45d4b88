"""The commands that a result offers: for a flag, for a protocol's files, and to decide an inconclusive claim."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.circuits.graph import FEWEST_SETS
from circuiteval.config import key_kind
from circuiteval.core import listed, value_at
from circuiteval.core.command_line import command_line, spelled_value
from circuiteval.core.limits import MOST_ITEMS, MOST_RUNS
from circuiteval.protocols import RunContext
from circuiteval.protocols.framework.registry import protocols
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Claim, Flag, Metric, SuggestedRun
from circuiteval.results.setup import Setup, present
from circuiteval.runner.job import Job

CARRIED = ("baseline.sets", "baseline.prompts", "baseline.match", "batch_size", "cache_mb")  # into the next run
MOST_GROWTH = 10  # times as many prompts
MORE_SETS = 5  # times as many, where the circuit only just fails to beat them
LARGER_FILE = "MORE_PROMPTS.csv"  # stands for a file that the user has yet to make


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
    steps = (step, *step.others)
    first, *commands = (_command_on_files(each, job, setup, folder) for each in steps)
    others = zip(step.others, commands, strict=True)
    offered = [SuggestedRun(each.text, str(each.protocol), dict(each.overrides), command) for each, command in others]
    return Flag(step.text, command=first, steps=offered)


def _command_on_files(step: NextStep, job: Job, setup: Setup, folder: Path) -> str | None:
    if job.model is not None or step.protocol is None:
        return None
    # The command goes into the report, which shouldn't name a user's home.
    folder = folder.relative_to(Path.cwd()) if Path.cwd() in folder.parents else folder
    overrides: dict[str, Any] = {}
    for key, name in step.files.items():
        path = str(folder / name)
        overrides |= {key: "file", f"{key}.path": path} if key in catalogue.GROUPS else {key: path}
    overrides |= _without_none(step.overrides)
    if setup.prompts and setup.prompts.ablation:
        overrides["ablation"] = setup.prompts.ablation
    same_model = [argument for argument in _same_model(job, setup) if argument.partition("=")[0] not in overrides]
    arguments = [f"+protocol={step.protocol}", *_arguments(overrides), *same_model, *_non_default(job, CARRIED)]
    return command_line(arguments)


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


def with_next_step(claim: Claim, job: Job, context: RunContext) -> Claim:
    """Give an inconclusive claim the same run again, with the settings that address its doubts."""
    if claim.test is None or not claim.doubts:
        return claim
    doubts = set(claim.doubts)
    sets = job.config.baseline.sets
    changes: dict[str, dict[str, Any]] = {}  # in words, and as overrides
    if doubts & {"interval", "undefined"}:
        changes |= _more_prompts(claim.test, job, context)
    if "few_sets" in doubts and sets < FEWEST_SETS:
        changes[f"{FEWEST_SETS + 1} random circuits"] = {"baseline.sets": FEWEST_SETS + 1}
    if "close_to_chance" in doubts:
        changes["more random circuits"] = {"baseline.sets": min(MORE_SETS * sets, MOST_RUNS)}
    if doubts & {"no_scale", "uninformative", "chance"} and not protocols()[claim.test.protocol].ablation:
        changes["another ablation"] = {"ablation": _other_ablation(context, "no_scale" in doubts)}
    if not changes:
        too_few = ["The model has too few other circuits of this size."] if "few_sets" in doubts else []
        return replace(claim, remarks=[*claim.remarks, *too_few])
    overrides = {key: value for each in changes.values() for key, value in each.items()}
    text = f"A run with {listed(list(changes))} may decide it"
    return replace(claim, next_step=SuggestedRun(text, claim.test.protocol, overrides, _command(job, overrides)))


def _more_prompts(test: Metric, job: Job, context: RunContext) -> dict[str, dict[str, Any]]:
    wanted = min(len(context.prompts) * _growth(test), MOST_ITEMS)
    if context.task is not None:
        return {f"{wanted:,} prompts": {"prompts.n": wanted}}
    if job.config.prompts.n is not None:
        return {"all the prompts": {"prompts.n": None}}
    return {f"a file of about {wanted:,} prompts": {"prompts.path": LARGER_FILE}}


def _growth(test: Metric) -> int:
    """Return how many times as many prompts would narrow the interval to well within its distance to the threshold."""
    if test.value is None or test.passes_at is None or not test.ci or test.ci[0] is None or test.ci[1] is None:
        return 4
    distance = min(abs(test.value - bound) for bound in test.passes_at.bounds)
    half_width = (test.ci[1] - test.ci[0]) / 2
    return max(2, math.ceil(min(2 * (half_width / distance) ** 2, MOST_GROWTH))) if distance else MOST_GROWTH


def _other_ablation(context: RunContext, removes_nothing: bool) -> str:
    """Choose another ablation. `zero` comes first if the prompts are at fault, as it doesn't draw on them."""
    paired = context.prompts.has_counterfactuals and not removes_nothing
    options = ("counterfactual", "mean") if paired else ("zero", "mean")
    return next(name for name in options if name != context.ablation.name)


def _command(job: Job, overrides: dict[str, Any]) -> str | None:
    """Return the job's command with these overrides, or None for a run from Python."""
    if job.arguments is None:
        return None

    def is_replaced(word: str) -> bool:
        key = word.lstrip("+~").partition("=")[0]
        return key in overrides or key.partition(".")[0] in overrides

    kept = [word for word in job.arguments if not is_replaced(word)]
    return command_line([*kept, *(f"{key}={'null' if to is None else to}" for key, to in overrides.items())])
