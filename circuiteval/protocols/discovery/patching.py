"""Patching: each component's effect or its estimate, and what each member adds to the circuit's LD."""

from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import graph_of
from circuiteval.core import Schema, note
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine import analyses
from circuiteval.engine.ablations.methods import ResampleAblation
from circuiteval.engine.intervention import FULL, Intervention, Objective
from circuiteval.protocols import NON_NEGATIVE, Findings, RunContext, RunKind, SettingsWords, TableFigure, Undefined
from circuiteval.protocols.discovery.discover.files import RANKING_FILE, note_unlisted
from circuiteval.protocols.framework.runs import Runs, ld_ratio
from circuiteval.protocols.framework.separation import Effects, compare_separation
from circuiteval.protocols.framework.spec import ablated_spec
from circuiteval.stats import Resample, Sample, mean_with_interval, with_interval

ESTIMATE = "It is an estimate: it uses attributions in place of exact effects."
MINIMALITY = (
    "A member counted towards minimality if leaving it out changed LD by more than {minimal_above:percent} of the "
    "full model's."
)
WORDS = SettingsWords(sentences=[MINIMALITY], if_true={"mlps": "The MLPs were ranked too."}, told=["edge_sample"])


class Settings(Schema):
    mlps: bool
    minimal_above: float
    edge_sample: int = Field(ge=1, le=HIGHEST_CAP)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if context.ablation.fitted:
        raise Undefined(
            f"ablation={context.ablation.name} would need a fit for each {context.graph.noun}. Use another ablation."
        )
    sample = context.sample.only(context.subset)
    if context.graph.patched_one_by_one:
        _exact_effects(context, settings, sample, findings)
    else:
        _estimated_effects(context, sample, findings)
    if reason := context.undefined_reason:
        note(f"These effects may rank noise. {reason}")
    if context.selection:
        _leave_one_out(context, settings, sample, findings)
        resampling = context.runner_for(ablation=ResampleAblation(name="resample"))
        (runs,) = context.runs([context.selection], RunKind.CIRCUIT, runner=resampling)
        recovery = partial(ld_ratio, runs)
        findings.estimate("PATCHING.logit_diff_recovery", recovery, context.sample, undefined_reason=reason)


def _exact_effects(context: RunContext, settings: Settings, sample: Sample, findings: Findings) -> None:
    """Ablate each component alone, and report its effect beside its attribution."""
    graph = graph_of("heads_and_mlps", context.graph) if settings.mlps else context.graph
    runner = context.runner_for(graph=graph)
    findings.universe = graph.universe
    knockouts = [Intervention(RunKind.KNOCKOUT, graph.select([i])) for i in range(len(graph))]
    full, *knocked = runner.run([FULL, *knockouts], on=context.subset)
    effects = np.stack([full["ld"] - each["ld"] for each in knocked])
    attributions = analyses.gradients.attribute(context.engine, runner, Objective(), context.subset).T.astype(float)

    findings.mean("PATCHING.ld_full", full["ld"], sample)
    findings.estimate("PATCHING.largest_effect", lambda resample: np.abs(resample.mean(effects.T)).max(axis=1), sample)
    means = pd.DataFrame(mean_with_interval("effect", each, context.seed, sample) for each in effects)
    table = context.component_table(graph).join(means)
    findings.tables[graph.level] = table.assign(attribution=attributions.mean(axis=1))
    for name, values in (("effects", effects), ("attributions", attributions)):
        findings.tables[name] = pd.DataFrame({**_which_prompts(context), **dict(zip(graph.names, values, strict=True))})


def _estimated_effects(context: RunContext, sample: Sample, findings: Findings) -> None:
    """Report attributions in place of effects, where a run for each component would take too long."""
    findings.mean("PATCHING.ld_full", context.runner.run([FULL], on=context.subset)[0]["ld"], sample)
    values = analyses.gradients.attribute(context.engine, context.runner, Objective(), context.subset)
    effects = Effects(values)
    largest = partial(effects.figure, "largest", context.selection)
    findings.estimate("PATCHING.largest_effect", largest, sample, note=ESTIMATE)
    compare_separation(context, findings, "PATCHING.d_prime", "d_prime", effects, sample, ESTIMATE)
    compare_separation(context, findings, "PATCHING.auroc", "auroc", effects, sample, ESTIMATE)
    means = values.mean(axis=0, dtype=float)
    strongest = np.argsort(-np.abs(means), kind="stable")
    errors = values[sample.distinct].std(axis=0, ddof=1).astype(float) / np.sqrt(len(sample.distinct))
    table = context.component_table(context.graph, strongest.tolist())
    findings.tables[context.graph.level] = table.assign(attribution=means[strongest], standard_error=errors[strongest])
    note_unlisted(context.graph, RANKING_FILE.name)
    findings.tables["prompts"] = pd.DataFrame(_which_prompts(context))


def _which_prompts(context: RunContext) -> dict[str, list[object]]:
    """Return the columns that identify the subset's prompts, in the engine's order, which the bootstrap follows."""
    prompts = [context.prompts.items[i].prompt for i in context.subset]
    return {
        "row": [prompt.row for prompt in prompts],
        "fingerprint": [prompt.fingerprint for prompt in prompts],
        "family": [prompt.frame for prompt in prompts],
    }


def _leave_one_out(context: RunContext, settings: Settings, sample: Sample, findings: Findings) -> None:
    """Report how the circuit's LD changes when one member is left out."""
    selection = context.selection
    members = selection.indices
    remark = None
    if not context.graph.patched_one_by_one and len(members) > settings.edge_sample:
        rng = generator(context.seed, Stream.LEFT_OUT_EDGES)
        members = sorted(rng.choice(members, settings.edge_sample, replace=False).tolist())
        of = f"{len(members)} of the {context.graph.counted(selection)}"
        remark = f"It is of a sample of {of}, which its interval holds fixed."
    smaller = [selection.without(member).pruned() for member in members]
    whole, *without = context.runs([selection, *smaller], RunKind.CIRCUIT, runner=context.runner, on=context.subset)

    def change(runs: Runs, resample: Resample) -> np.ndarray:
        return ld_ratio(runs, resample) - ld_ratio(whole, resample)

    def sizes(resample: Resample) -> np.ndarray:
        return np.abs([change(runs, resample) for runs in without])

    def share_above(resample: Resample) -> np.ndarray:  # unlike `>`, heaviside keeps an undefined change undefined
        return np.heaviside(sizes(resample) - settings.minimal_above, 0).mean(axis=0)

    estimate = partial(findings.estimate, rows=sample, undefined_reason=context.undefined_reason, note=remark)
    estimate("PATCHING.minimality_mean", lambda resample: sizes(resample).mean(axis=0))
    estimate("PATCHING.minimality_share", share_above, smooth=False)
    changes = pd.DataFrame(
        with_interval("change", partial(change, runs), sample, context.seed, context.undefined_reason)
        for runs in without
    )
    findings.tables["leave_one_out"] = context.member_table(members)[[context.graph.noun, "role"]].join(changes)


def _estimated(noun: str, afterwards: str = "") -> dict[str, object]:
    """Return the protocol's words for components that are too many to ablate one by one."""
    return {
        "title": f"Patching: {noun} attributions",
        "question": f"How much does each {noun} matter, alone?",
        "shows": f"which {noun}s change LD, to first order, when ablated one at a time",
        "does_not_show": f"their exact effects, or effects that other {noun}s make up for",
        "method": f"Each {noun}'s attribution is the first-order gradient estimate, in the full run, of LD minus LD "
        f"with that {noun} alone ablated; a seeded sample of the circuit's {noun}s was also left out in turn"
        f"{afterwards}.",
        "settings_words": SettingsWords(
            sentences=[f"The sample had up to {{edge_sample}} {noun}s.", MINIMALITY], told=["mlps"]
        ),
    }


PROTOCOL = ablated_spec(
    id="patching",
    title="Patching: node effects",
    question="How much does each node matter, alone?",
    shows="which nodes change LD when ablated one at a time",
    does_not_show="effects that other nodes make up for",
    method="A node's patching effect is LD minus LD with that node alone ablated at every position, and its "
    "attribution is the first-order gradient estimate of that effect; each circuit node was also left out of the "
    "circuit in turn.",
    ranges={"PATCHING.largest_effect": NON_NEGATIVE},
    settings_words=WORDS,
    figures=[TableFigure("nodes", "circuit.layer_by_head", place="circuit")],
    by_level={"edges": _estimated("edge", ", and what remained was pruned"), "neurons": _estimated("neuron")},
    version=2,
    run=run,
    settings=Settings,
    judges_circuit=False,
    emits=(RANKING_FILE,),
    order=9,
)
