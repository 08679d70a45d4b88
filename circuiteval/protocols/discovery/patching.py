"""Patching: every node's effect and attribution, or every edge's attribution; and members' parts in its LD."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import EDGES
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine import analyses
from circuiteval.engine.ablations.methods import ResampleAblation
from circuiteval.engine.intervention import FULL, Intervention
from circuiteval.engine.objective import Objective
from circuiteval.protocols import EmittedFile, Findings, ProtocolSpec, RunContext, RunKind, Runs, Schema, Undefined
from circuiteval.protocols.discovery.found_with import found_with
from circuiteval.protocols.framework.runs import ld_ratio
from circuiteval.protocols.framework.separation import auroc, compare_separation, d_prime, of_sizes
from circuiteval.results import Result
from circuiteval.stats import Resample, mean_with_interval, with_interval

ESTIMATE = "It is an estimate: it uses the edges' attributions in place of their exact effects."


class Settings(Schema):
    mlps: bool
    minimal_above: float
    edge_sample: int = Field(ge=1, le=HIGHEST_CAP)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if context.ablation.fitted:
        raise Undefined(
            f"ablation={context.ablation.name} would need a fit for each {context.graph.noun}. Use another ablation."
        )
    if context.graph.level == EDGES:
        _edges(context, findings)
    else:
        _nodes(context, settings, findings)
    if context.undefined_reason:
        findings.caveats.append(f"These effects may rank noise. {context.undefined_reason}")
    if context.selection:
        _leave_one_out(context, settings, findings)
        _scrubbed(context, findings)


def _nodes(context: RunContext, settings: Settings, findings: Findings) -> None:
    on = context.subset
    sample = context.sample.only(context.subset)
    graph = replace(context.graph, universe="heads_and_mlps") if settings.mlps else context.graph
    runner = context.runner_for(graph=graph)
    findings.universe = graph.universe
    knockouts = [Intervention(RunKind.KNOCKOUT, graph.select([i])) for i in range(len(graph))]
    full, *knocked = runner.run([FULL, *knockouts], on=on)
    effects = np.stack([full["ld"] - each["ld"] for each in knocked])
    attributions = analyses.gradients.attribute(context.engine, runner, Objective(), on).T.astype(float)

    findings.mean("PATCHING.ld_full", full["ld"], sample)
    findings.estimate("PATCHING.largest_effect", lambda resample: np.abs(resample.mean(effects.T)).max(axis=1), sample)
    means = pd.DataFrame(mean_with_interval("effect", each, context.seed, sample) for each in effects)
    findings.tables["nodes"] = context.component_table(graph).join(means).assign(attribution=attributions.mean(axis=1))
    for name, values in (("effects", effects), ("attributions", attributions)):
        findings.tables[name] = pd.DataFrame({**_which_prompts(context), **dict(zip(graph.names, values, strict=True))})


def _edges(context: RunContext, findings: Findings) -> None:
    """A run for each edge would take too long, so the attributions stand for the effects."""
    on = context.subset
    sample = context.sample.only(context.subset)
    findings.mean("PATCHING.ld_full", context.runner.run([FULL], on=on)[0]["ld"], sample)
    values = analyses.gradients.attribute(context.engine, context.runner, Objective(), on)
    largest = partial(of_sizes, partial(np.max, axis=1), values)
    findings.estimate("PATCHING.largest_effect", largest, sample, note=ESTIMATE)
    for metric_id, statistic in (("PATCHING.d_prime", d_prime), ("PATCHING.auroc", auroc)):
        compare_separation(context, findings, metric_id, statistic, values, sample, ESTIMATE)
    means = values.mean(axis=0, dtype=float)
    strongest = np.argsort(-np.abs(means), kind="stable")
    errors = values[sample.distinct].std(axis=0, ddof=1).astype(float) / np.sqrt(len(sample.distinct))
    table = context.component_table(context.graph, strongest.tolist())
    findings.tables["edges"] = table.assign(attribution=means[strongest], standard_error=errors[strongest])
    findings.tables["prompts"] = pd.DataFrame(_which_prompts(context))


def _which_prompts(context: RunContext) -> dict[str, list[object]]:
    """In the engine's order, which the bootstrap follows."""
    prompts = [context.prompts.items[i].prompt for i in context.subset]
    return {
        "row": [prompt.row for prompt in prompts],
        "fingerprint": [prompt.fingerprint for prompt in prompts],
        "family": [prompt.frame for prompt in prompts],
    }


def _leave_one_out(context: RunContext, settings: Settings, findings: Findings) -> None:
    selection = context.selection
    sample = context.sample.only(context.subset)
    blocked = context.undefined_reason
    members = selection.indices
    note = None
    if context.graph.level == EDGES and len(members) > settings.edge_sample:
        rng = generator(context.seed, Stream.LEFT_OUT_EDGES)
        members = sorted(rng.choice(members, settings.edge_sample, replace=False).tolist())
        note = f"It is of a sample of {len(members)} of the {len(selection):,} edges, which its interval holds fixed."
    smaller = [selection.without(member).pruned() for member in members]
    whole, *without = context.runs([selection, *smaller], RunKind.CIRCUIT, runner=context.runner, on=context.subset)

    def change(runs: Runs, resample: Resample) -> np.ndarray:
        return ld_ratio(runs, resample) - ld_ratio(whole, resample)

    def sizes(resample: Resample) -> np.ndarray:
        return np.abs([change(runs, resample) for runs in without])

    estimate = partial(findings.estimate, rows=sample, blocked=blocked, note=note)
    least = settings.minimal_above
    estimate("PATCHING.minimality_mean", lambda resample: sizes(resample).mean(axis=0))
    # Unlike a comparison, heaviside keeps an undefined change undefined.
    estimate(
        "PATCHING.minimality_share",
        lambda resample: np.heaviside(sizes(resample) - least, 0).mean(axis=0),
        smooth=False,
    )
    changes = pd.DataFrame(
        with_interval("change", partial(change, runs), sample, context.seed, blocked) for runs in without
    )
    findings.tables["leave_one_out"] = context.member_table(members)[[context.graph.noun, "role"]].join(changes)


def _scrubbed(context: RunContext, findings: Findings) -> None:
    runner = context.runner_for(ablation=ResampleAblation(name="resample"))
    (runs,) = context.runs([context.selection], RunKind.CIRCUIT, runner=runner)
    recovery = partial(ld_ratio, runs)
    findings.estimate("PATCHING.logit_diff_recovery", recovery, context.sample, blocked=context.undefined_reason)


def ranked_circuit_file(result: Result) -> str:
    ablated = f"under {result.provenance['ablation']} ablation, so a helpful"
    if result.universe == EDGES:
        edges = result.tables["patching.edges"]
        prompts = result.tables["patching.prompts"]
        members = {}
        scores = dict(zip(edges["edge"], edges["attribution"], strict=True))
        convention = (
            f"A score is the gradient estimate of LD full minus LD with that edge {ablated} edge scores positive."
        )
    else:
        nodes = result.tables["patching.nodes"].sort_values("effect", ascending=False, kind="stable")
        prompts = result.tables["patching.effects"]
        members = {"nodes": nodes["node"].tolist()}
        scores = dict(zip(nodes["node"], nodes["effect"], strict=True))
        convention = f"A score is LD full minus LD with that node {ablated} node scores positive."
    about = {"convention": convention, "ranked_on": prompts["fingerprint"].tolist()}
    return json.dumps({**found_with(result), **members, "scores": scores, **about}, indent=1) + "\n"


PROTOCOL = ProtocolSpec(
    id="patching",
    title="Patching: node effects",
    question="How much does each node matter, alone?",
    shows="which nodes change LD when ablated one at a time",
    does_not_show="effects that other nodes make up for",
    method="A node's patching effect is LD minus LD with that node alone ablated at every position, and its "
    "attribution is the first-order gradient estimate of that effect; each circuit node was also left out of the "
    "circuit in turn.",
    evidence="intervention",
    for_edges={
        "title": "Patching: edge attributions",
        "question": "How much does each edge matter, alone?",
        "shows": "which edges change LD, to first order, when ablated one at a time",
        "does_not_show": "their exact effects, or effects that other edges make up for",
        "method": "An edge's attribution is the first-order gradient estimate, in the full run, of LD minus LD "
        "with that edge alone ablated; a seeded sample of the circuit's edges was also left out in turn, and what "
        "remained was pruned.",
    },
    run=run,
    settings=Settings,
    judges_circuit=False,
    emits=(EmittedFile("ranking.json", ranked_circuit_file),),
    bundles=("all", "ablated"),
    order=9,
)
