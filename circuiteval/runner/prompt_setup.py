"""Reads a job's prompts, and takes those that its circuit is judged on and those that its ablation is fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from circuiteval import catalogue
from circuiteval.circuits import Circuit
from circuiteval.config import PromptsConfig
from circuiteval.core import InputError, listed, located, note, note_method
from circuiteval.core.errors import TwoWordings
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.facts.circuit_prompts import FACTS_TASK, FactTask, read_fact_task
from circuiteval.prompts import ANY_LENGTHS, MIN_GROUP, LengthOptions, Prompt, PromptSet
from circuiteval.prompts.caveats import caveats_of
from circuiteval.prompts.readers.files import NO_CHOICE, read_prompt_source, read_prompts
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols import RunContext
from circuiteval.runner.job import Job


def prompt_source(job: Job, circuit: Circuit) -> Task | FactTask | Sequence[Prompt]:
    """Read what the prompts come from: a task's templates, facts, or rows."""
    config = job.config.prompts
    found_with = circuit.setup.counterfactual
    if config.task == FACTS_TASK and job.prompts is None:
        if config.counterfactual is not None:
            raise InputError("A fact's counterfactual is another fact of its domain. Leave prompts.counterfactual out.")
        return read_fact_task(config.path, config, config.domain)
    if config.domain is not None:
        raise InputError("prompts.domain chooses among facts. Add prompts=facts, or leave it out.")
    if job.prompts is not None:
        return read_prompts(job.prompts, config, config.counterfactual, found_with)
    if config.path is not None:
        if config.task is not None:
            raise InputError("The prompts have both a task and a path. For a file, use prompts=file prompts.path=FILE.")
        return read_prompt_source(Path(config.path).expanduser(), config, config.counterfactual, found_with)
    if config.task is None and circuit.task == FACTS_TASK:
        raise InputError("The circuit was found on facts. Say which, as in prompts=facts prompts.domain=capitals.")
    if (name := config.task or circuit.task) is None:
        cause = "" if job.choices["circuit"] == "none" else ", and the circuit names no task"
        raise TwoWordings(
            f"No prompts were given{cause}. Add a task such as prompts=ioi, or prompts=file prompts.path=FILE.",
            f"No prompts were given{cause}. Pass a task such as prompts='ioi', a file or rows.",
        )
    return catalogue.task(name)


def with_prompts(context: RunContext, job: Job, source: Task | Sequence[Prompt], checks_ablation: bool) -> RunContext:
    """Return the context with its prompts drawn or tokenised, and checked against the circuit and the ablation."""
    config = job.config.prompts
    context = replace(context, scoring=config.scoring or context.scoring)
    if isinstance(source, Task):
        task = _task_as_asked(source, config, context.circuit)
        prompts = task.draw(context.tokenizer, config.n or task.default_size, context.seed)
        task_name = task.name if config.path is None else context.task_name
        context = replace(context, prompts=prompts, task=task, task_name=task_name)
    else:
        context = replace(context, prompts=_usable_rows(source, config, context))
    if checks_ablation:
        _check_ablation(context)
    _check_positions(context, job)
    if isinstance(context.ablation, OptimalAblation):
        context = _with_fitting_prompts(context, context.ablation)
    note(*caveats_of(context.prompts, context.tokenizer))
    _note_dependent_rows(context.prompts)
    if seen := context.prompts.count_in(context.circuit.ranked_on):
        note(
            f"With prompts.fresh=false, {seen} of these {len(context.prompts)} prompts also ranked the circuit's "
            f"{context.graph.plural}, which flatters it."
        )
    return context


def _task_as_asked(task: Task, config: PromptsConfig, circuit: Circuit) -> Task:
    if config.counterfactual is not None and not task.counterfactuals:
        raise InputError(NO_CHOICE)
    if config.columns or config.split is not None:
        key = "columns" if config.columns else "split"
        raise InputError(f"prompts.{key} is for a table of prompts, and these are drawn from templates. Leave it out.")
    task = task.with_counterfactual(config.counterfactual or _counterfactual_of(circuit, task))
    excluded = circuit.ranked_on if config.fresh else frozenset()
    return replace(task, excluded=excluded, length_options=_length_options(config, task.length_options))


def _length_options(config: PromptsConfig, defaults: LengthOptions) -> LengthOptions:
    return replace(defaults, **config.model_dump(include={"multi_token", "align", "scoring"}, exclude_none=True))


def _counterfactual_of(circuit: Circuit, task: Task) -> str | None:
    """Name the task's counterfactual that the circuit was found with. None is the task's first."""
    offered = [each.name for each in task.counterfactuals]
    if circuit.setup.counterfactual in offered:
        return circuit.setup.counterfactual
    if len(offered) > 1 and (circuit.from_other_tool or circuit.setup.counterfactual):
        raise InputError(
            f"The task {task.name} has the counterfactuals {listed(offered)}, and the circuit's file doesn't say which "
            f"of them it was found with. Name that one, as in prompts.counterfactual={offered[-1]}."
        )
    return None


def _usable_rows(rows: Sequence[Prompt], config: PromptsConfig, context: RunContext) -> PromptSet:
    every = tokenize_prompts(rows, context.tokenizer, config.on_invalid, _length_options(config, ANY_LENGTHS))
    usable = every.without(context.circuit.ranked_on) if config.fresh and context.circuit.ranked_on else every
    if len(usable) < MIN_GROUP:
        raise InputError(
            f"The circuit was found on {len(every) - len(usable)} of these {len(every)} prompts, which would flatter "
            "it, and too few are left. Give other prompts, such as those that +protocol=discover holds out, or set "
            "prompts.fresh=false to take them all the same."
        )
    if config.n is not None and config.n > len(usable):
        raise InputError(f"prompts.n={config.n}, but there are {len(usable)} usable rows. Leave it out for all.")
    if len(usable) < len(every):
        note_method(f"We left out {len(every) - len(usable)} of the {len(every)} rows, which found the circuit.")
    return usable.only(usable.stratified(config.n or len(usable), context.seed))


def _check_ablation(context: RunContext) -> None:
    is_the_circuits = context.ablation.name == context.circuit.setup.ablation == "counterfactual"
    if is_the_circuits and not context.prompts.has_counterfactuals:
        raise InputError(
            "The circuit was found under counterfactual ablation, and these prompts have no counterfactuals. "
            "Add them, or choose another ablation, such as ablation=mean."
        )
    context.ablation.reference(context.prompts)


def _check_positions(context: RunContext, job: Job) -> None:
    try:
        context.prompts.require(context.selection.position_names)
    except InputError as error:
        if any(key.partition(".")[0] == "circuit" for key in job.overrides):
            raise
        raise InputError(
            f"No circuit was given, so the default one, {context.circuit.name}, was taken, and it doesn't suit these "
            "prompts. Give yours, as in circuit=file circuit.path=FILE, or find one with +protocol=discover. "
            f"If you did mean it: {error}"
        ) from None


def _note_dependent_rows(prompts: PromptSet) -> None:
    if copies := len(prompts) - len({item.question for item in prompts.items}):
        note_method(f"Of the rows, {copies} repeated another. Means count them all, and intervals don't.")
    if facts := len({item.prompt.fact for item in prompts.items if item.prompt.fact}):
        note_method(f"The prompts were phrasings of {facts} facts, and intervals resampled whole facts.")


def _with_fitting_prompts(context: RunContext, ablation: OptimalAblation) -> RunContext:
    """Add prompts to fit on, which are never scored: fresh ones from the templates, or a seeded half of the rows."""
    if task := context.task:
        fresh = replace(task, excluded=task.excluded | {item.prompt.fingerprint for item in context.prompts.items})
        with located(f"ablation={ablation.name} fits on fresh prompts, which ablation.prompts counts"):
            fitted_on = fresh.draw(context.tokenizer, ablation.prompts or len(context.prompts), context.seed)
        # CM2 and D09 draw prompts of their own.
        task = replace(task, excluded=task.excluded | {item.prompt.fingerprint for item in fitted_on.items})
        scored = context.prompts
    else:
        fitted_on, scored = _halves(context.prompts, ablation, context.seed)
        fitted = f"The constants were fitted on {len(fitted_on)} of the rows"
        note_method(f"{fitted}, and every figure is of the other {len(scored)}.")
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
