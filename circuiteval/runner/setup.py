"""Reads and checks everything that a job needs, before any protocol runs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from circuiteval.circuits import ChosenCircuit, Graph
from circuiteval.core import InputError, listed, note, note_method
from circuiteval.engine.workload import workload_of
from circuiteval.facts.circuit_prompts import FACTS_TASK, FactTask
from circuiteval.models import ModelInfo, read_model_info
from circuiteval.models.edits import read_edit
from circuiteval.prompts.templates.task import Task
from circuiteval.protocols import Inapplicable, ReadoutLevel, RunContext, RunKind
from circuiteval.protocols.fact_prompts import fact_prompts
from circuiteval.runner.circuit_setup import placed_circuit
from circuiteval.runner.job import Job
from circuiteval.runner.prompt_setup import prompt_source, with_prompts
from circuiteval.runner.selection import Selected, insisting_on_ablation

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine


def prepare(
    job: Job,
    selected: Sequence[Selected],
    circuit: ChosenCircuit,
    load_engine: Callable[[ModelInfo, Graph], "Engine"],
    ask_model: bool = True,
) -> RunContext:
    """Return the context that the selected protocols run in, or refuse inputs that don't fit together.

    Only `prompts=facts` needs the weights here, to ask which facts the model knows. `ask_model=False` spares that.
    """
    config = job.config
    needs = {each.protocol.needs for each in selected}
    search = selected[0].protocol.search
    # Files come first, since their mistakes can be told without importing torch.
    source = prompt_source(job, circuit) if any(each.prompts for each in needs) else None

    info = model_info_of(job)
    placed = placed_circuit(job, selected, circuit, info)
    selection = placed.selection
    if search and isinstance(source, Task):
        source = replace(source, per_template=search.per_template(selected[0].settings))
    if any(each.circuit for each in needs):
        info.require_nodes(selection.graph.mlps)

    @cache  # an edit must go on only once
    def engine() -> "Engine":
        return load_engine(to_load, selection.graph)

    context = RunContext(
        model_info=info,
        seed=config.seed,
        baseline=config.baseline,
        ablation=config.ablation,
        circuit=placed,
        selection=selection,
        task_name=FACTS_TASK if isinstance(source, FactTask) else placed.task,
        load_engine=engine,
        reads=_all_reads(selected),
        planned={each.name: each.settings for each in selected},
    )
    if isinstance(source, FactTask):
        to_load = with_workload(job, selected, context)  # The model is asked before there are prompts.
        source = fact_prompts(context, source, ask_model)
    if source is not None:
        # A protocol with an ablation of its own says what it needs, where this check would offer another one.
        checks_ablation = any(each.ablation for each in needs) and not insisting_on_ablation(selected)
        context = with_prompts(context, job, source, checks_ablation)
    to_load = with_workload(job, selected, context)
    for each in selected:
        if selection.graph.level not in each.protocol.levels:
            raise InputError(f"{each.name} takes {listed(each.protocol.levels)}, not {selection.graph.level}.")
        with suppress(Inapplicable) if each.optional else nullcontext():  # Its turn in the run records why.
            each.protocol.check(context, each.settings)
    if config.model.dtype != "float32":
        note(f"The layers ran in {config.model.dtype}, whose rounding moves the figures. Logits were read in float32.")
    return context


def with_workload(job: Job, selected: Sequence[Selected], context: RunContext) -> ModelInfo:
    """Return the model's info with what the job will ask of its device's memory."""
    searches = selected[0].protocol.search is not None
    fits = context.ablation.fitted and any(each.protocol.needs.ablation for each in selected)
    workload = replace(
        workload_of(context.graph, context.prompts),
        gradients=searches or fits,
        fast=job.config.engine != "hooks",
        level_key="protocol.level" if searches else "circuit.level",
    )
    return replace(context.model_info, workload=workload)


def _all_reads(selected: Sequence[Selected]) -> dict[RunKind, ReadoutLevel]:
    """Return all that the protocols read of each kind of run, so that one pass can serve them all."""
    reads: dict[RunKind, ReadoutLevel] = {}
    for each in selected:
        for kind, readout in each.protocol.reads.items():
            reads[kind] = reads.get(kind, readout) | readout
    return reads


def model_info_of(job: Job) -> ModelInfo:
    """Read the description of the job's model, with its BOS and its edit."""
    config = job.config.model
    info = job.model.info if job.model else read_model_info(config.name, config.revision, config.bos)
    if config.bos is not None:
        info = info.with_bos(config.bos)  # a model that is already loaded was adopted before its circuit was read
    if config.edit is not None:
        info = info.with_edit(read_edit(Path(config.edit).expanduser()))
    if not info.tokenizer.bos and info.tokenizer.bos_opens_turns:
        note_method(f"Its beginning-of-sequence token, {info.tokenizer.hf.bos_token}, opens a turn of chat.")
    return info
