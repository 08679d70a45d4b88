"""The prompts on which an ablation's values are fitted. They are never among those that are scored."""

from dataclasses import replace

import numpy as np

from circuiteval.core import InputError, located, note_method
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.prompts import MIN_GROUP, PromptSet
from circuiteval.protocols import RunContext


def with_fitting_prompts(context: RunContext, ablation: OptimalAblation) -> RunContext:
    """Return the context with prompts to fit on: fresh ones from a task's templates, or a seeded half of the rows."""
    if task := context.task:
        fresh = replace(task, excluded=task.excluded | _fingerprints(context.prompts))
        with located(f"ablation={ablation.name} fits on fresh prompts, which ablation.prompts counts"):
            fitted_on = fresh.draw(context.tokenizer, ablation.prompts or len(context.prompts), context.seed)
        # CM2 and D09 draw prompts of their own.
        task = replace(task, excluded=task.excluded | _fingerprints(fitted_on))
        scored = context.prompts
    else:
        fitted_on, scored = _halves(context.prompts, ablation, context.seed)
        note_method(
            f"The constants were fitted on {len(fitted_on)} of the rows, and every figure is of the other "
            f"{len(scored)}."
        )
    if all(len(item.tokens) == 1 for item in fitted_on.items):
        raise InputError(f"ablation={ablation.name} never ablates the first token, and the prompts have no other.")
    fitted_on.require(context.selection.position_names)
    note_method(
        "Each constant is its mean over the last half of the steps, and each interval includes the figure's SD between "
        "the parts of that half."
    )
    return replace(context, prompts=scored, task=task, fitted_on=fitted_on)


def _halves(prompts: PromptSet, ablation: OptimalAblation, seed: int) -> tuple[PromptSet, PromptSet]:
    """Split the rows into a half to fit on and a half to score. Rows with the same text stay together."""
    if ablation.prompts is not None:
        raise InputError(
            "ablation.prompts counts prompts that are drawn from templates. With a prompt file, half of the rows are "
            "used for fitting. Leave it out."
        )
    distinct = PromptSet({item.tokens: item for item in prompts.items}.values())
    if len(distinct) < 2 * MIN_GROUP:
        raise InputError(
            f"ablation={ablation.name} fits on half of the prompts and scores the others, so it needs "
            f"{2 * MIN_GROUP} distinct ones, and there are {len(distinct)}. Give more."
        )
    half = {distinct.items[i].tokens for i in distinct.stratified(len(distinct) // 2, seed)}
    fitted = np.array([item.tokens in half for item in prompts.items])
    return prompts.only(np.flatnonzero(fitted)), prompts.only(np.flatnonzero(~fitted))


def _fingerprints(prompts: PromptSet) -> frozenset[str]:
    return frozenset(item.prompt.fingerprint for item in prompts.items)
