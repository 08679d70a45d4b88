import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval import catalogue
from circuiteval.core import InputError, Schema, note, note_method
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserPath
from circuiteval.engine.intervention import FULL, Intervention, RunKind
from circuiteval.prompts import PromptSet
from circuiteval.prompts.caveats import caveats_of
from circuiteval.protocols import Comparison, Findings, RunContext, SettingsWords, Undefined, ablated_spec
from circuiteval.protocols.framework.other_tasks import prompts_unless_own
from circuiteval.protocols.framework.runs import cannot_do_task
from circuiteval.results.metric import NON_NEGATIVE, Threshold
from circuiteval.stats import ABOUT_ZERO, Resample, Sample, mean_with_interval, ratio

Changes = tuple[np.ndarray, np.ndarray]  # |LD full − LD knockout| by prompt: a set's, and the mean of the others'
PASSES_BY_ONE = (
    "It passes by one task, which may be the prompts' own in other words. Name theirs as circuit.task, or list the "
    "others in E6b's tasks."
)


class Settings(Schema):
    threshold: float
    factor: float = Field(gt=0)
    min_tasks: int = Field(ge=1, le=HIGHEST_CAP)
    tasks: list[UserPath] | None


class HeldOut(NamedTuple):
    prompts: dict[str, PromptSet]  # of each other task
    own: list[str]  # the tasks that were left out as the circuit's own
    unfit: dict[str, str]  # why each built-in task that the tokenizer can't form was left out


def default_tasks() -> list[str]:
    """Return the built-in tasks whose answers are single tokens, so that all LDs are on one scale."""
    return [name for name in catalogue.task_names() if not catalogue.task(name).length_options.multi_token]


def held_out(context: RunContext, settings: Settings) -> HeldOut:
    """Return the other tasks' prompts. A task that can't be formed is refused only if the user named it."""
    found = HeldOut({}, [], {})
    for name in default_tasks() if settings.tasks is None else settings.tasks:
        try:
            is_own = name == context.circuit.task
            if is_own or (prompts := prompts_unless_own(context, name, context.baseline.prompts)) is None:
                found.own.append(name)
            else:
                context.ablation.reference(prompts)
                found.prompts[name] = prompts
        except InputError as error:
            if settings.tasks is not None:
                raise InputError(f"E6b's task {name}: {error}") from None
            found.unfit[name] = f"The task {name} was left out. {error}"
    return found


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if context.ablation.fitted:
        raise Undefined(f"ablation={context.ablation.name} fits its constants to one task. Use another ablation.")
    others, own_tasks, unfit = held_out(context, settings)
    if len(others) < settings.min_tasks:
        raise Undefined(
            f"It needs {settings.min_tasks} other tasks, and has {len(others)}. Name more in E6b's tasks. "
            + " ".join(unfit.values())
        )
    note_method(*(f"The task {name} was left out, as its prompts couldn't be formed." for name in unfit))
    for name, prompts in others.items():
        note(*(each.prefixed(f"In the task {name}: ") for each in caveats_of(prompts, context.tokenizer)))
    for name in own_tasks:
        if name != context.task_name:
            note_method(f"The task {name} wasn't held out, as it is the circuit's own.")

    # Other tasks don't have the circuit's named positions.
    sets = [each.everywhere() for each in [context.selection, *context.random_sets()]]
    names = [context.task_name or "source", *others]
    full = []
    changes = []
    samples = []
    for prompts in [context.prompts, *others.values()]:
        runner = context.runner_for(prompts)
        on = prompts.stratified(context.baseline.prompts, context.seed)
        whole, *knocked = runner.run([FULL, *(Intervention(RunKind.KNOCKOUT, each) for each in sets)], on=on)
        full.append(whole["ld"])
        samples.append(prompts.sample.only(on))
        changes.append(np.stack([np.abs(whole["ld"] - each["ld"]) for each in knocked], axis=1))
    sample = Sample.joined(samples)
    member = sample.labels[:, None] == np.arange(len(names))
    change = np.concatenate(changes)
    own = change[:, 0]
    random = change[:, 1:]
    count = random.shape[1]

    def above_baseline(changes: Changes, resample: Resample) -> np.ndarray:
        attribution, baseline = (resample.mean_where(values, member)[:, 1:] for values in changes)
        return (attribution > np.maximum(settings.factor * baseline, ABOUT_ZERO)).sum(axis=1)

    def generalization(values: np.ndarray, resample: Resample) -> np.ndarray:
        means = resample.mean_where(values, member)
        return ratio(means[:, 1:].mean(axis=1), means[:, 0])

    def selectivity(values: np.ndarray, resample: Resample) -> np.ndarray:
        means = resample.mean_where(values, member)
        return ratio(means[:, 0], means.mean(axis=1))

    if count:
        total = random.sum(axis=1)
        of_random = [(each, (total - each) / (count - 1)) for each in random.T if count > 1]
        paired = Comparison((own, random.mean(axis=1)), sample, of_random)
        gate = findings.compare("E6b.tasks_above_baseline", above_baseline, paired, smooth=False)
        on_own_task = changes[0][:, 0].mean()
        by_chance = changes[0][:, 1:].mean()
        unplaced = settings.tasks is None and not own_tasks and context.task_name is None
        if gate.verdict == "fail" and on_own_task <= max(settings.factor * by_chance, ABOUT_ZERO):
            findings.mark_uninformative(gate.id, "It doesn't beat the random sets on its own task either.")
        elif gate.verdict == "pass" and unplaced and (gate.value or 0) - 1 < settings.threshold:
            findings.mark_uninformative(gate.id, PASSES_BY_ONE)
        elif gate.informative:
            findings.reading = "shared" if gate.verdict == "pass" else "task-specific"
    else:
        findings.undefined("E6b.tasks_above_baseline", "Its baseline is the random sets, and there are none.")
    evidence = Comparison(own, sample, list(random.T))
    no_effect = "Removing the circuit leaves LD unchanged, so there is no ratio."
    findings.compare("E6b.cross_task_generalization", generalization, evidence, why_undefined=no_effect)
    findings.compare("E6b.selectivity", selectivity, evidence, why_undefined=no_effect)

    tasks = list(zip(names, full, changes, samples, strict=True))
    if unsolved := [name for name, ld, _, rows in tasks if cannot_do_task(ld, rows, context.seed)]:
        note(f"The model can't do {', '.join(unsolved)}, so an effect there isn't one on a skill.")
    findings.tables["tasks"] = pd.DataFrame(
        {"task": name, "held_out": index > 0, "n": len(ld), "ld_full": ld.mean()}
        | mean_with_interval("attribution", each[:, 0], context.seed, rows)
        | {"baseline": each[:, 1:].mean() if count else math.nan}
        for index, (name, ld, each, rows) in enumerate(tasks)
    )


PROTOCOL = ablated_spec(
    id="e6b",
    title="E6b: cross-task transfer",
    question="Does the circuit matter to other tasks too?",
    shows="the circuit is shared with other tasks",
    does_not_show="how it transfers",
    method="Cross-task transfer counts the held-out tasks on which ablating the circuit, at all positions and with "
    "each task's own reference, changes LD by a set multiple of what the random sets do, in mean absolute terms.",
    validity="external",
    criterion="task transfer",
    counted=False,
    strict=False,
    run=run,
    settings=Settings,
    gates=lambda s: {"E6b.tasks_above_baseline": Threshold(s.threshold)},
    check=lambda context, s: s.tasks and held_out(context, s),
    order=13,
    ranges={"E6b.cross_task_generalization": NON_NEGATIVE, "E6b.selectivity": NON_NEGATIVE},
    nouns={"E6b.tasks_above_baseline": "that count"},
    settings_words=SettingsWords(
        sentences=[
            "That multiple was {factor}, and at least {min_tasks} tasks were required.",
            "The tasks were {tasks:file}.",
        ]
    ),
)
