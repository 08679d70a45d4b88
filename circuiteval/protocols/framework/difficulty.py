"""Prompts of every difficulty, for the protocols that need the model to err."""

from typing import TYPE_CHECKING

import numpy as np

from circuiteval.circuits.circuit import position_names
from circuiteval.core.errors import InputError
from circuiteval.prompts.prompt_set import PromptSet
from circuiteval.protocols.framework.context import Study
from circuiteval.protocols.framework.spec import Undefined

if TYPE_CHECKING:
    from circuiteval.engine.intervention_runner import Bench


def across_levels(study: Study, n: int, per_level: bool) -> tuple["Bench", np.ndarray]:
    """A bench, and up to `n` of its prompts: of each level, or in all."""
    if study.task is not None and len(study.task.levels) > 1:
        each = n if per_level else n // len(study.task.levels)
        try:
            drawn = [study.task.draw(study.tokenizer, each, study.seed, level) for level in study.task.levels]
            prompts = PromptSet(item for level in drawn for item in level.items)
            prompts.require(position_names(study.circuit.sites))
        except InputError as error:
            raise Undefined(f"It needs prompts of every level. {error}") from None
        return study.bench_for(prompts), np.arange(len(prompts))
    if not per_level:
        return study.bench, study.prompts.stratified(n, study.seed)
    items, chosen = study.prompts.items, []
    for level in {item.prompt.difficulty for item in items}:
        among = np.flatnonzero([item.prompt.difficulty == level for item in items])
        chosen.append(among[PromptSet(items[i] for i in among).stratified(n, study.seed)])
    return study.bench, np.sort(np.concatenate(chosen))
