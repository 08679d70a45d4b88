"""Prompts of every difficulty, for the protocols that need the model to err."""

from typing import TYPE_CHECKING

import numpy as np

from circuiteval.core import InputError, note
from circuiteval.prompts import PromptSet
from circuiteval.prompts.caveats import caveats_of
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Undefined

if TYPE_CHECKING:
    from circuiteval.engine.intervention_runner import InterventionRunner


def across_levels(context: RunContext, n: int, per_level: bool) -> tuple["InterventionRunner", np.ndarray]:
    """Return a runner and the indices of up to `n` of its prompts, either of each level or in all."""
    if context.task is not None and len(context.task.levels) > 1:
        each = n if per_level else n // len(context.task.levels)
        try:
            drawn = [context.task.draw(context.tokenizer, each, context.seed, level) for level in context.task.levels]
            prompts = PromptSet(item for level in drawn for item in level.items)
            prompts.require(context.selection.position_names)
        except InputError as error:
            raise Undefined(f"It needs prompts of every level. {error}") from None
        for name, own in zip(context.task.levels, drawn, strict=True):
            note(*(each.prefixed(f"In the {name} prompts: ") for each in caveats_of(own, context.tokenizer)))
        return context.runner_for(prompts), np.arange(len(prompts))
    if not per_level:
        return context.runner, context.prompts.stratified(n, context.seed)
    items = context.prompts.items
    chosen = []
    for level in {item.prompt.difficulty for item in items}:
        among = np.flatnonzero([item.prompt.difficulty == level for item in items])
        chosen.append(among[context.prompts.only(among).stratified(n, context.seed)])
    return context.runner, np.sort(np.concatenate(chosen))
