from functools import partial

import pandas as pd

from circuiteval.circuits import GRAPHS
from circuiteval.core import note_method
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols import Comparison, Findings, OneThreshold, RunContext, RunKind, TableFigure, ablated_spec
from circuiteval.protocols.framework.runs import normalized
from circuiteval.results.claims import Defines
from circuiteval.results.metric import FAITHFUL, Threshold
from circuiteval.stats import with_interval

restoration = partial(normalized, kind=RunKind.RESTORED)


def run(context: RunContext, settings: OneThreshold, findings: Findings) -> None:
    selection = context.selection
    sample = context.sample
    undefined_reason = context.undefined_reason
    graph = context.graph
    members, note = graph.restorable(selection)
    note = note and f"{note} C20.live_restore tests them all."
    if (most := graph.most_restored_alone) and len(members) > most:
        note_method(f"A seeded sample of {most} of the {len(members):,} members was also restored one by one.")
        members = sorted(generator(context.seed, Stream.RESTORED_ALONE).choice(members, most, replace=False).tolist())
    singles = [selection.among([member]) for member in members]
    own, empty, *alone = context.runs([selection, context.nothing, *singles], RunKind.RESTORED)
    # Late heads restore most, so the two kinds of random set differ widely here. The chosen kind comes first.
    matches = dict.fromkeys([context.match, "uniform", selection.possible_match(context.seed, "layer")])
    random = {match: context.runs(context.random_sets(cheap=True, match=match), RunKind.RESTORED) for match in matches}
    live = context.compare(RunKind.CIRCUIT)

    evidence = Comparison(own, sample, empty=empty, by_match=random)
    compare = partial(findings.compare, evidence=evidence, undefined_reason=undefined_reason)
    compare("C20.corrupt_restore", restoration, why_uninformative=context.no_scale, note=note)
    findings.compare("C20.live_restore", normalized, live, undefined_reason=context.no_scale)

    lds = {"ld_full": own.full["ld"], "ld_empty": own.empty["ld"], "ld_restored": own.by_kind[RunKind.RESTORED]["ld"]}
    for name, values in lds.items():
        findings.mean(f"C20.{name}", values, sample)
    findings.tables["prompts"] = context.prompt_table({**lds, "ld_circuit": live.own.circuit["ld"]})
    if selection:
        statistics = [partial(restoration, runs) for runs in alone]
        rows = [with_interval("restoration", each, sample, context.seed, undefined_reason) for each in statistics]
        table = context.member_table(members).assign(**graph.position_columns(selection, members))
        findings.tables[graph.level] = table.join(pd.DataFrame(rows))


PROTOCOL = ablated_spec(
    id="c20",
    title="C20: corrupt-restore",
    question="With everything ablated, do the circuit's clean outputs bring the behaviour back?",
    shows="the circuit's outputs suffice to restore the behaviour",
    does_not_show="that the circuit is necessary, or that it can compute those outputs itself",
    method="Corrupt-restore ablates the whole universe, sets the circuit's nodes to their outputs in the full run, and "
    "gives the mean LD on a scale from the empty run (0) to the full run (1). Faithfulness is the same figure "
    "where the circuit computes those outputs itself.",
    validity="internal",
    criterion="I2 sufficiency",
    by_level={
        "edges": {
            "shows": "what the circuit's edges bring to the logits suffices to restore the behaviour",
            "method": "Corrupt-restore ablates every edge, lets the circuit's carry their sources' outputs in the "
            "full run, so that only those into the logits matter, and gives the mean LD on a scale from the empty run "
            "(0) to the full run (1). Faithfulness is the same figure where the circuit computes those outputs itself.",
        }
    },
    run=run,
    settings=OneThreshold,
    gates=lambda s: {"C20.corrupt_restore": Threshold(s.threshold)},
    order=2,
    claims={"C20.live_restore": Defines("sufficient", judged_like="FAITH.normalized", threshold=FAITHFUL)},
    nouns={"C20.corrupt_restore": "the restored share"},
    worst_prompts=("ld_restored", "restored"),
    figures=[TableFigure(level, "curves.restoration", place="faithfulness") for level in GRAPHS],
)
