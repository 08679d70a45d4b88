"""The prompts on which an ablation's values are fitted. They are never among those that are scored."""

from dataclasses import replace

import numpy as np

from circuiteval.core import InputError, located, note_method
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.prompts import MIN_GROUP, PromptSet
from circuiteval.protocols import RunContext


def set_prompts_aside(context: RunContext, ablation: OptimalAblation) -> None:
    """Fresh ones from a task's templates, and otherwise a seeded half of the rows."""
    if task := context.task:
        fresh = replace(task, excluded=task.excluded | _fingerprints(context.prompts))
        with located(f"ablation={ablation.name} fits on fresh prompts, which ablation.prompts counts"):
            context.fitted_on = fresh.draw(context.tokenizer, ablation.prompts or len(context.prompts), context.seed)
        # CM2 and D09 draw prompts of their own.
        context.task = replace(task, excluded=task.excluded | _fingerprints(context.fitted_on))
    else:
        context.fitted_on, context.prompts = _halves(context.prompts, ablation, context.seed)
        note_method(
            f"The constants were fitted on {len(context.fitted_on)} of the rows, and every figure is of the other "
            f"{len(context.prompts)}."
        )
    if all(len(item.tokens) == 1 for item in context.fitted_on.items):
        raise InputError(f"ablation={ablation.name} never ablates the first token, and the prompts have no other.")
    context.fitted_on.require(context.selection.position_names)
    note_method(
        "Each constant is its mean over the last half of the steps, and each interval includes the figure's SD between "
        "the parts of that half."
    )


def _halves(prompts: PromptSet, ablation: OptimalAblation, seed: int) -> tuple[PromptSet, PromptSet]:
    """Rows with one text stay together."""
    if ablation.prompts is not None:
        raise InputError("ablation.prompts counts prompts that are drawn from templates. Of rows, half are fitted on.")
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
