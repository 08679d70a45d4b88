"""Patching: every node's effect and attribution, and each circuit node's part in faithfulness."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.engine import analyses
from circuiteval.engine.ablations.methods import ResampleAblation
from circuiteval.engine.intervention import FULL, Intervention
from circuiteval.protocols import EmittedFile, Findings, ProtocolSpec, RunContext, RunKind, Runs, Schema
from circuiteval.protocols.framework.runs import faithfulness
from circuiteval.results import Result
from circuiteval.stats import Resample, mean_with_interval, with_interval


class Settings(Schema):
    mlps: bool
    minimal_above: float


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    on, n = context.subset, len(context.subset)
    graph = replace(context.graph, universe="heads_and_mlps") if settings.mlps else context.graph
    runner, findings.universe = context.runner_for(graph=graph), graph.universe
    knockouts = [Intervention(RunKind.KNOCKOUT, graph.select([i])) for i in range(len(graph))]
    full, *knocked = runner.run([FULL, *knockouts], on=on)
    effects = np.stack([full["ld"] - each["ld"] for each in knocked])
    attributions = analyses.gradients.attribute(context.engine.hooks, runner, on)

    findings.mean("PATCHING.ld_full", full["ld"])
    findings.estimate("PATCHING.largest_effect", lambda resample: np.abs(resample.mean(effects.T)).max(axis=1), n)
    means = pd.DataFrame(mean_with_interval("effect", each, context.seed) for each in effects)
    findings.tables["nodes"] = context.component_table(graph).join(means).assign(attribution=attributions.mean(axis=1))
    # In the engine's order, which the bootstrap follows.
    prompts = [context.prompts.items[i].prompt for i in on]
    which = {"row": [prompt.row for prompt in prompts], "fingerprint": [prompt.fingerprint for prompt in prompts]}
    for name, values in (("effects", effects), ("attributions", attributions)):
        findings.tables[name] = pd.DataFrame({**which, **dict(zip(graph.names, values, strict=True))})
    if context.blocked:
        findings.caveats.append(f"These effects may rank noise. {context.blocked}")
    if context.selection:
        _leave_one_out(context, settings, findings)
        _scrubbed(context, findings)


def _leave_one_out(context: RunContext, settings: Settings, findings: Findings) -> None:
    selection, n, blocked = context.selection, len(context.subset), context.blocked
    smaller = [selection.without(member) for member in selection.indices]
    whole, *without = context.runs([selection, *smaller], RunKind.CIRCUIT, runner=context.runner, on=context.subset)

    def change(runs: Runs, resample: Resample) -> np.ndarray:
        return faithfulness(runs, resample) - faithfulness(whole, resample)

    def sizes(resample: Resample) -> np.ndarray:
        return np.abs([change(runs, resample) for runs in without])

    estimate, least = partial(findings.estimate, n=n, blocked=blocked), settings.minimal_above
    estimate("PATCHING.minimality_mean", lambda resample: sizes(resample).mean(axis=0))
    # Unlike a comparison, heaviside keeps an undefined change undefined.
    estimate("PATCHING.minimality_share", lambda resample: np.heaviside(sizes(resample) - least, 0).mean(axis=0))
    changes = pd.DataFrame(with_interval("change", partial(change, runs), n, context.seed, blocked) for runs in without)
    findings.tables["leave_one_out"] = context.member_table()[["node", "role"]].join(changes)


def _scrubbed(context: RunContext, findings: Findings) -> None:
    runner = context.runner_for(ablation=ResampleAblation(name="resample"))
    (runs,) = context.runs([context.selection], RunKind.CIRCUIT, runner=runner)
    recovery = partial(faithfulness, runs)
    findings.estimate("PATCHING.logit_diff_recovery", recovery, len(context.prompts), blocked=context.blocked)


def ranked_circuit_file(result: Result) -> str:
    nodes = result.tables["patching.nodes"].sort_values("effect", ascending=False, kind="stable")
    ranking = {
        "model": result.provenance["model"],
        "nodes": nodes["node"].tolist(),
        "scores": dict(zip(nodes["node"], nodes["effect"], strict=True)),
        "convention": (
            f"A score is LD full minus LD with that node under {result.provenance['ablation']} ablation, "
            "so a helpful node scores positive."
        ),
        "ranked_on": result.tables["patching.effects"]["fingerprint"].tolist(),
    }
    return json.dumps(ranking, indent=1) + "\n"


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
    run=run,
    settings=Settings,
    judges_circuit=False,
    emits=(EmittedFile("ranking.json", ranked_circuit_file),),
    bundles=("all", "ablated"),
    order=9,
)
