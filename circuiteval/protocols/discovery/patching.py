"""Patching: every node's effect and attribution, and each circuit node's part in faithfulness."""

from functools import partial

import numpy as np
import pandas as pd

from circuiteval.circuits.circuit import Site
from circuiteval.core.schema import Schema
from circuiteval.engine.intervention import FULL, Intervention, Kind
from circuiteval.protocols.framework.common import with_interval
from circuiteval.protocols.framework.context import Study
from circuiteval.protocols.framework.findings import Findings
from circuiteval.protocols.framework.runs import (
    Runs,
    faithfulness,
)
from circuiteval.protocols.framework.spec import Protocol
from circuiteval.results.record import ProtocolInfo
from circuiteval.stats.bootstrap import Draw


class Settings(Schema):
    mlps: bool
    minimal_above: float


def run(study: Study, settings: Settings, findings: Findings) -> None:
    from circuiteval.engine.analyses.gradients import attribute

    on, n = study.subset, len(study.subset)
    wider = settings.mlps and not study.universe.mlps
    bench = study.bench_for(study.prompts, mlps=True) if wider else study.bench
    nodes = bench.universe.nodes
    full, *knocked = bench.run([FULL, *(Intervention(Kind.KNOCKOUT, (Site(node),)) for node in nodes)], on=on)
    effects = np.stack([full["ld"] - each["ld"] for each in knocked])
    attributions = attribute(study.engine.hooks, bench, on)

    findings.mean("PATCHING.ld_full", full["ld"])
    findings.estimate("PATCHING.largest_effect", lambda draw: np.abs(draw.mean(effects.T)).max(axis=1), n)
    means = pd.DataFrame(with_interval("effect", partial(Draw.mean, values=each), n, study.seed) for each in effects)
    findings.tables["nodes"] = (
        study.node_table(bench.universe).join(means).assign(attribution=attributions.mean(axis=1))
    )
    # In the engine's order, which the bootstrap follows.
    prompts = [study.prompts.items[i].prompt for i in on]
    which = {"row": [prompt.row for prompt in prompts], "fingerprint": [prompt.fingerprint for prompt in prompts]}
    for name, values in (("effects", effects), ("attributions", attributions)):
        findings.tables[name] = pd.DataFrame({**which, **dict(zip(map(str, nodes), values, strict=True))})
    if study.blocked:
        findings.caveats.append(f"These effects may rank noise. {study.blocked}")
    if study.circuit.sites:
        _leave_one_out(study, settings, findings)
        _scrubbed(study, findings)


def _leave_one_out(study: Study, settings: Settings, findings: Findings) -> None:
    sites, n, blocked = study.circuit.sites, len(study.subset), study.blocked
    smaller = [sites[:i] + sites[i + 1 :] for i in range(len(sites))]
    whole, *without = study.runs([sites, *smaller], Kind.CIRCUIT, bench=study.bench, on=study.subset)

    def change(runs: Runs, draw: Draw) -> np.ndarray:
        return faithfulness(runs, draw) - faithfulness(whole, draw)

    def sizes(draw: Draw) -> np.ndarray:
        return np.abs([change(runs, draw) for runs in without])

    findings.estimate("PATCHING.minimality_mean", lambda draw: sizes(draw).mean(axis=0), n, blocked=blocked)
    # Unlike a comparison, heaviside keeps an undefined change undefined.
    findings.estimate(
        "PATCHING.minimality_share",
        lambda draw: np.heaviside(sizes(draw) - settings.minimal_above, 0).mean(axis=0),
        n,
        blocked=blocked,
    )
    findings.tables["leave_one_out"] = pd.DataFrame(
        {"node": str(site.node), "role": study.circuit.role_of(site.node)}
        | with_interval("change", partial(change, runs), n, study.seed, blocked)
        for site, runs in zip(sites, without, strict=True)
    )


def _scrubbed(study: Study, findings: Findings) -> None:
    bench = study.bench if study.ablation == "resample" else study.bench_for(study.prompts, "resample")
    (runs,) = study.runs([study.circuit.sites], Kind.CIRCUIT, bench=bench)
    findings.estimate(
        "PATCHING.logit_diff_recovery", partial(faithfulness, runs), len(study.prompts), blocked=study.blocked
    )


PROTOCOL = Protocol(
    ProtocolInfo(
        title="Patching: node effects",
        question="How much does each node matter, alone?",
        shows="which nodes change LD when ablated one at a time",
        does_not_show="effects that other nodes make up for",
        method="A node's patching effect is LD minus LD with that node alone ablated at every position, and its "
        "attribution is the first-order gradient estimate of that effect; each circuit node was also left out "
        "of the circuit in turn.",
        evidence="intervention",
    ),
    Settings,
    run,
    judges_circuit=False,
)
