"""Reads and checks everything that a job needs, before any protocol runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from circuiteval import catalogue
from circuiteval.circuits import Circuit
from circuiteval.circuits.choosing import as_judged, circuit_of, placed
from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.core import InputError, listed, note, note_method
from circuiteval.core.errors import TwoWordings
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.models import ModelInfo, read_model_info
from circuiteval.models.edits import read_edit
from circuiteval.prompts import MIN_GROUP, Prompt
from circuiteval.prompts.caveats import caveats_of
from circuiteval.prompts.readers.files import NO_CHOICE, read_prompt_source, read_prompts
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols import Needs, RunContext
from circuiteval.protocols.fact_prompts import FACTS_TASK, FactTask, fact_prompts, read_fact_task
from circuiteval.runner.fitting import set_prompts_aside
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine

DEFAULT_TASK = "ioi"
DEFAULT_PROMPTS = 200


def prepare(
    job: Job, selected: Sequence[Selected], load_engine: Callable[[ModelInfo, str], "Engine"], ask_model: bool = True
) -> RunContext:
    """Only `prompts=facts` needs the weights, to ask which facts the model knows. `ask_model=False` spares that."""
    config = job.config
    needs, search = {each.protocol.needs for each in selected}, selected[0].protocol.search
    if search:
        _check_no_circuit(job, selected[0].name)
    # Files come first, since their mistakes can be told without importing torch.
    circuit = _circuit(job, selected) if needs != {Needs.MODEL} else Circuit(())
    source = _prompt_source(job, circuit) if Needs.PROMPTS in needs else None

    info = _model_info(job, reads_facts=needs == {Needs.MODEL} or isinstance(source, FactTask))
    if circuit.model and not info.is_called(circuit.model):
        problem = (
            f"{circuit.called} was found in {circuit.model}, but the model is {info.name}. Choose that "
            "model, or another circuit, such as"
        )
        raise TwoWordings(
            f"{problem} circuit=inline 'circuit.nodes=[L1H2,L3H4]' or circuit=none.",
            f"{problem} circuit=['L1H2', 'L3H4'] or circuit=None.",
        )
    if search:
        selection = search.graph(info, config.circuit.universe, selected[0].settings).select([])
        circuit = replace(circuit_of(selection, circuit.name), task=config.circuit.task)
        if isinstance(source, Task):
            source = replace(source, per_template=search.per_template(selected[0].settings))
    else:
        circuit, selection = placed(circuit, info)
    if needs != {Needs.MODEL}:
        info.require_nodes(selection.graph.mlps)
    load = cache(partial(load_engine, info, selection.graph.level))  # an edit must go on only once
    context = RunContext(info, load, config.seed, config.baseline, config.ablation, circuit, selection)
    context.planned, context.task_name = [each.name for each in selected], circuit.task
    for each in selected:
        for kind, readout in each.protocol.reads.items():
            context.reads[kind] = context.reads.get(kind, readout) | readout
    note(*circuit.caveats)
    if isinstance(source, FactTask):
        source, context.task_name = fact_prompts(context, source, ask_model), FACTS_TASK
    if source is not None:
        _add_prompts(context, job, source)
    for each in selected:
        if selection.graph.level not in each.protocol.levels:
            raise InputError(f"{each.name} takes {listed(each.protocol.levels)}, not {selection.graph.level}.")
        each.protocol.check(context, each.settings)
    if config.model.dtype != "float32":
        note(f"The weights are {config.model.dtype}, which rounds each logit coarsely.")
    return context


def _model_info(job: Job, reads_facts: bool) -> ModelInfo:
    config = job.config.model
    info = job.model.info if job.model else read_model_info(config.name, config.revision, config.bos)
    if config.edit is not None:
        info = info.with_edit(read_edit(Path(config.edit).expanduser()))
    if reads_facts and config.bos is None and info.tokenizer.bos_opens_turns:
        note_method(f"Its beginning-of-sequence token, {info.tokenizer.hf.bos_token}, opens a turn of chat.")
        info = replace(info, tokenizer=info.tokenizer.without_bos())
    return info


def _check_no_circuit(job: Job, protocol: str) -> None:
    if job.choices["circuit"] != "none":
        problem = f"{protocol} finds its own circuit, and one was given."
        raise TwoWordings(
            f"{problem} Set circuit=none, and name the prompts.", f"{problem} Pass circuit=None, and name the prompts."
        )
    defaults = catalogue.base_config()["circuit"]
    for key, value in job.config.circuit.model_dump(exclude={"description", "universe", "task"}).items():
        if value != defaults.get(key):
            raise InputError(
                f"circuit.{key} is about a circuit that you give, and {protocol} finds its own. "
                "Leave it out: protocol.level and protocol.size say what to find."
            )


def _circuit(job: Job, selected: Sequence[Selected]) -> Circuit:
    config, name = job.config.circuit, job.choices["circuit"]
    fields = config.model_dump(include={"nodes", "edges", "at", "roles", "model", "task", "source"}, exclude_none=True)
    has_nodes = not fields.keys().isdisjoint({"nodes", "edges", "roles"})
    if job.circuit is not None:
        circuit = replace(job.circuit, **{key: fields[key] for key in fields.keys() & {"model", "task", "source"}})
    elif config.path is not None:
        if has_nodes or "at" in fields:
            raise InputError(
                "The circuit has both a path and nodes or edges. For a file, use circuit=file circuit.path=FILE."
            )
        circuit = replace(read_circuit(Path(config.path).expanduser(), config.helpful), **fields)
    elif "nodes" in fields and "roles" in fields:
        raise InputError(f"Circuit {name!r} has its own nodes. For yours, use circuit=inline 'circuit.nodes=[...]'.")
    elif "circuit.edges" in job.overrides and "roles" in fields and name != "inline":
        raise InputError(
            f"Circuit {name!r} has its own nodes. For your edges, use circuit=inline 'circuit.edges=[...]'."
        )
    elif has_nodes:
        circuit = circuit_from_data(fields, name, config.helpful)
    elif name == "inline":
        raise InputError(
            "circuit.nodes needs a value. Give it as circuit.nodes=VALUE, or edges as circuit.edges=VALUE."
        )
    elif judges := [e.name for e in selected if e.protocol.judges_circuit and e.protocol.needs is not Needs.MODEL]:
        raise TwoWordings(
            f"{judges[0]} needs a circuit. +protocol=discover finds one.",
            f"{judges[0]} needs a circuit. Pass one, such as circuit='ioi', or find one with protocols='discover'.",
        )
    else:
        circuit = Circuit((), name)
    return as_judged(
        circuit, **config.model_dump(include={"top_k", "positions", "level", "universe", "top_edges", "select"})
    )


def _prompt_source(job: Job, circuit: Circuit) -> Task | FactTask | Sequence[Prompt]:
    config = job.config.prompts
    if config.task == FACTS_TASK and job.prompts is None:
        if config.counterfactual is not None:
            raise InputError("A fact's counterfactual is another fact of its domain. Leave prompts.counterfactual out.")
        return read_fact_task(config.path, config, config.domain)
    if config.domain is not None:
        raise InputError("prompts.domain chooses among facts. Add prompts=facts, or leave it out.")
    if job.prompts is not None:
        return read_prompts(job.prompts, config, config.counterfactual)
    if config.path is not None:
        if config.task is not None:
            raise InputError("The prompts have both a task and a path. For a file, use prompts=file prompts.path=FILE.")
        return read_prompt_source(Path(config.path).expanduser(), config, config.counterfactual)
    if config.task is None and circuit.task == FACTS_TASK:
        raise InputError("The circuit was found on facts. Say which, as in prompts=facts prompts.domain=capitals.")
    if config.task is None and circuit.task is None:
        note(f"The circuit names no task, so the {DEFAULT_TASK} prompts were used. prompts=... chooses others.")
    return catalogue.task(config.task or circuit.task or DEFAULT_TASK)


def _add_prompts(context: RunContext, job: Job, source: Task | Sequence[Prompt]) -> None:
    config = job.config.prompts
    if isinstance(source, Task) and config.counterfactual is not None and not source.counterfactuals:
        raise InputError(NO_CHOICE)
    if isinstance(source, Task) and (config.columns or config.split is not None):
        key = "columns" if config.columns else "split"
        raise InputError(f"prompts.{key} is for a table of prompts, and these are drawn from templates. Leave it out.")
    ranked_on = context.circuit.ranked_on
    if config.fresh and not ranked_on:
        raise InputError(
            "prompts.fresh leaves out the prompts that the circuit was found on, and this circuit has no `ranked_on` "
            "that lists them. Leave it out, or give a file that discover or patching wrote."
        )
    excluded = ranked_on if config.fresh else frozenset()
    if isinstance(source, Task):
        source = replace(source.with_counterfactual(config.counterfactual), excluded=excluded, uneven=config.uneven)
        context.task, context.prompts = source.first_draw(context.tokenizer, config.n or DEFAULT_PROMPTS, context.seed)
        advice = "Set prompts.fresh=true to draw only others. Another seed may draw the same ones again."
        if config.path is None:
            context.task_name = source.name
    else:
        every = tokenize_prompts(source, context.tokenizer, config.on_invalid, config.uneven)
        usable = every.without(excluded) if excluded else every
        advice = _advice_for_rows(len(every) - every.count_in(ranked_on), config.n)
        if len(usable) < MIN_GROUP:
            raise InputError(f"prompts.fresh leaves {len(usable)} of the {len(every)} rows. {advice}")
        if config.n is not None and config.n > len(usable):
            raise InputError(f"prompts.n={config.n}, but there are {len(usable)} usable rows. Leave it out for all.")
        if len(usable) < len(every):
            note_method(f"We left out {len(every) - len(usable)} of the {len(every)} rows, which found the circuit.")
        context.prompts = usable.only(usable.stratified(config.n or len(usable), context.seed))
    context.ablation.reference(context.prompts)
    context.prompts.require(context.selection.position_names)
    if isinstance(context.ablation, OptimalAblation):
        set_prompts_aside(context, context.ablation)
    note(*caveats_of(context.prompts, context.tokenizer))
    if copies := len(context.prompts) - len(context.sample.distinct):
        note_method(f"Of the rows, {copies} repeated another. Means count them all, and intervals don't.")
    if seen := context.prompts.count_in(ranked_on):
        note(
            f"{seen} of these {len(context.prompts)} prompts also ranked the circuit's {context.graph.level}, "
            f"which flatters it. {advice}"
        )


def _advice_for_rows(fresh: int, asked: int | None) -> str:
    if fresh < MIN_GROUP:
        return "Give a file of other prompts, or find the circuit with +protocol=discover, which holds some out."
    if asked and asked > fresh:
        return f"Set prompts.fresh=true prompts.n={fresh} to judge it on the other rows."
    return "Set prompts.fresh=true to judge it on the other rows."
