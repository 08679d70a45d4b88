"""The run that may decide an inconclusive claim."""

import math
from dataclasses import replace
from typing import Any

from circuiteval.circuits.graph import FEWEST_RIVALS
from circuiteval.core import listed
from circuiteval.core.command_line import command_line
from circuiteval.core.limits import MOST_ITEMS, MOST_RUNS
from circuiteval.protocols import RunContext
from circuiteval.results import Claim, Metric, SuggestedRun
from circuiteval.runner.job import Job

MOST_GROWTH = 10  # times as many prompts
MORE_SETS = 5  # times as many, where the circuit only just fails to beat them
LARGER_FILE = "MORE_PROMPTS.csv"  # stands for a file that the user has yet to make


def with_next_step(claim: Claim, job: Job, context: RunContext) -> Claim:
    """Give an inconclusive claim the same run again, with the settings that address its doubts."""
    if claim.test is None or not claim.doubts:
        return claim
    doubts = set(claim.doubts)
    sets = job.config.baseline.sets
    changes: dict[str, dict[str, Any]] = {}  # in words, and as overrides
    if doubts & {"interval", "undefined"}:
        changes |= _more_prompts(claim.test, job, context)
    if "few_sets" in doubts and sets < FEWEST_RIVALS:
        changes[f"{FEWEST_RIVALS + 1} random circuits"] = {"baseline.sets": FEWEST_RIVALS + 1}
    if "close_to_chance" in doubts:
        changes["more random circuits"] = {"baseline.sets": min(MORE_SETS * sets, MOST_RUNS)}
    if doubts & {"no_scale", "uninformative", "chance"}:
        changes["another ablation"] = {"ablation": _other_ablation(context, "no_scale" in doubts)}
    if not changes:
        return replace(claim, remarks=[*claim.remarks, "The model has too few other circuits of this size."])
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
