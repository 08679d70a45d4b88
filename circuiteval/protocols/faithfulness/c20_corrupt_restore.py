"""C20: corrupt-restore."""

from functools import partial

import pandas as pd

from circuiteval.engine.intervention import RunKind
from circuiteval.protocols.framework.common import OneThreshold, with_interval
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.protocols.framework.runs import normalized, note_overshoot, note_unstable_scale
from circuiteval.protocols.framework.spec import ProtocolSpec
from circuiteval.results.metric import Threshold
from circuiteval.results.record import ProtocolInfo

restoration = partial(normalized, kind=RunKind.RESTORED)


def run(context: RunContext, settings: OneThreshold, findings: Findings) -> None:
    sites, n, blocked = context.circuit.sites, len(context.prompts), context.blocked
    own, *others = context.runs(
        [sites, *((site,) for site in sites), *context.random_sets(cheap=True)], RunKind.RESTORED
    )
    alone, random = others[: len(sites)], others[len(sites) :]
    (live,) = context.runs([sites], RunKind.CIRCUIT)

    gate = findings.compare("C20.corrupt_restore", restoration, Comparison(own, n, random), blocked)
    computed = findings.estimate("C20.live_restore", partial(normalized, live), n, blocked=blocked)
    if gate.verdict == "pass" and computed.value is not None and computed.value < settings.threshold:
        findings.caveats.append(
            f"The circuit's outputs restore the behaviour, but the circuit can't compute them itself: "
            f"C20.live_restore is {computed.value:.2f}."
        )
    note_overshoot(findings, gate)
    if gate.value is not None:
        note_unstable_scale(findings, own)

    lds = {"ld_full": own.full["ld"], "ld_empty": own.empty["ld"], "ld_restored": own.by_kind[RunKind.RESTORED]["ld"]}
    for name, values in lds.items():
        findings.mean(f"C20.{name}", values)
    findings.tables["prompts"] = context.prompt_table({**lds, "ld_circuit": live.circuit["ld"]})
    rows = [
        {
            "node": str(site.node),
            "layer": site.node.layer,
            "head": site.node.head,
            "role": context.circuit.role_of(site.node),
            "at": " ".join(site.at),
            **with_interval("restoration", partial(restoration, runs), n, context.seed, blocked),
        }
        for site, runs in zip(sites, alone, strict=True)
    ]
    if rows:
        findings.tables["nodes"] = pd.DataFrame(rows)


PROTOCOL = ProtocolSpec(
    ProtocolInfo(
        title="C20: corrupt-restore",
        question="With everything ablated, do the circuit's clean outputs bring the behaviour back?",
        shows="the circuit's outputs suffice to restore the behaviour",
        does_not_show="that the circuit is necessary, or that it can compute those outputs itself",
        method="Corrupt-restore ablates the whole universe, sets the circuit's nodes to their outputs in the full "
        "run, and gives the mean LD on a scale from the empty run (0) to the full run (1).",
        validity="internal",
        criterion="I2 sufficiency",
        evidence="intervention",
    ),
    OneThreshold,
    run,
    gates=lambda s: {"C20.corrupt_restore": Threshold(s.threshold)},
)
