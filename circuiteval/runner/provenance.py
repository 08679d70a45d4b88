"""Records in a result what it is made from: the job, and its model, circuit and prompts."""

import platform
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from circuiteval.catalogue import GROUPS
from circuiteval.circuits import PlacedCircuit
from circuiteval.core import digest
from circuiteval.core.command_line import PROGRAM
from circuiteval.engine.ablations.pools import MOST_PEERS
from circuiteval.models import ModelInfo
from circuiteval.protocols import RunContext
from circuiteval.results import Result
from circuiteval.results.setup import CircuitSetup, JobSetup, ModelSetup, PromptSetup, Setup
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected
from circuiteval.stats import RESAMPLES

PACKAGES = ("circuiteval", "torch", "transformers", "transformer-lens", "numpy", "scipy", "scikit-learn", "hydra-core")
_version = cache(version)


def new_result(job: Job) -> Result:
    """Return the result of a job that hasn't read its inputs yet."""
    asked = JobSetup(
        overrides=dict(job.overrides),
        sweep=job.sweep,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=None if job.arguments is None else shlex.join([*PROGRAM, *job.arguments]),
        versions={"python": platform.python_version(), **{name: _version(name) for name in PACKAGES}},
        seed=job.config.seed,
        resamples=RESAMPLES,
    )
    choices = {group: job.choices.get(group) for group in GROUPS}
    config = job.config.model_dump(mode="json")
    return Result(choices=choices, config=config, setup=Setup(asked), arguments=job.arguments)


def record_inputs(result: Result, job: Job, context: RunContext, selected: Sequence[Selected]) -> None:
    """Record the model, circuit and prompts, and clear the choices that no protocol uses."""
    has_circuit = any(each.protocol.needs.circuit for each in selected)
    ablates = any(each.protocol.needs.ablation for each in selected)
    result.setup = replace(
        result.setup,
        model=_model_setup(job, context.model_info),
        circuit=circuit_setup(context, context.circuit) if has_circuit else None,
        prompts=_prompt_setup(job, context, ablates) if len(context.prompts) else None,
    )
    if not has_circuit:
        result.choices["circuit"] = None
    if not ablates:
        result.choices["ablation"] = None
    if not len(context.prompts):
        result.choices["prompts"] = None
    elif result.choices["prompts"] == "auto":
        result.choices["prompts"] = context.task_name if job.config.prompts.path is None else "file"


def _model_setup(job: Job, info: ModelInfo) -> ModelSetup:
    return ModelSetup(
        name=info.name,
        revision=info.revision,
        dtype=job.config.model.dtype,
        bos=info.tokenizer.bos,
        n_layers=info.n_layers,
        n_heads=info.n_heads,
        d_model=info.d_model,
        d_mlp=info.d_mlp,
        parallel=info.parallel,
        edit=info.edit.digest if info.edit else None,
        edit_description=info.edit.description if info.edit else None,
    )


def circuit_setup(context: RunContext, circuit: PlacedCircuit) -> CircuitSetup:
    """Return the record of the context's own circuit, or of one that a protocol found."""
    return CircuitSetup(
        selection=circuit.selection,
        name=circuit.name,
        hash=circuit.digest,
        roles=circuit.members_by_role,
        source=circuit.source,
        score_convention=circuit.score_convention,
        task=context.task_name,
        match=circuit.selection.possible_match(context.seed, context.baseline.match),
        size_before_pruning=circuit.size_before_pruning,
        scores=circuit.member_scores,
    )


def _prompt_setup(job: Job, context: RunContext, ablates: bool) -> PromptSetup:
    prompts = context.prompts
    found_on = context.circuit.ranked_on
    counterfactual = context.task.counterfactual if context.task else None
    return PromptSetup(
        hash=prompts.digest,
        n=len(prompts),
        dropped=prompts.dropped,
        dropped_because=list(prompts.dropped_because),
        multi_token=sum(item.multi_token for item in prompts.items),
        scoring=context.scoring,
        aligned=sum(item.needs_alignment for item in prompts.items) if ablates else None,
        seen=prompts.count_in(found_on) if found_on else None,
        families=context.sample.n_families,
        excluded_hash=digest(sorted(found_on)) if found_on and job.config.prompts.fresh else None,
        fitted_hash=context.fitted_on.digest if context.fitted_on else None,
        fitted_n=len(context.fitted_on) or None,
        ablation=context.ablation.name if ablates else None,
        ablation_hash=context.ablation.key if ablates else None,
        reference=context.ablation.reference(prompts) if ablates else "none",
        most_peers=MOST_PEERS,
        counterfactual=counterfactual.name if counterfactual else None,
        counterfactual_description=counterfactual.description if counterfactual else None,
    )
