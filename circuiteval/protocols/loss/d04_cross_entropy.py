import math
from functools import partial

import numpy as np
from pydantic import Field

from circuiteval.protocols import Checks, Findings, ReadoutLevel, RunContext, RunKind, Runs, Schema, ablated_spec
from circuiteval.results.metric import Threshold
from circuiteval.stats import ABOUT_ZERO, Resample, observed, ratio


class Settings(Schema):
    threshold: float = Field(gt=0)


def delta(kind: RunKind, runs: Runs, resample: Resample) -> np.ndarray:
    """Return the rise in the answer's cross-entropy from the full run to this kind of run."""
    return resample.mean(runs.full["logprob"] - runs.by_kind[kind]["logprob"])


def ce_delta(runs: Runs, resample: Resample) -> np.ndarray:
    """Return the loss from removing the circuit over the loss from removing everything else."""
    removed = delta(RunKind.KNOCKOUT, runs, resample)
    kept = delta(RunKind.CIRCUIT, runs, resample)
    # Two negative deltas would give a positive ratio, though removing the circuit helps.
    return np.where(kept > ABOUT_ZERO, ratio(removed, kept), np.where(removed > ABOUT_ZERO, np.inf, -np.inf))


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT, RunKind.KNOCKOUT)
    note = {
        math.inf: "The ratio is unbounded: removing the circuit raises the loss, and removing all else doesn't.",
        -math.inf: "It fails with no ratio: neither removing the circuit nor removing all else raises the loss.",
    }.get(observed(partial(ce_delta, evidence.own), len(context.prompts)))
    findings.compare("D04.ce_delta", ce_delta, evidence, note=note, undefined_reason=context.no_scale)
    findings.compare("D04.delta_circuit", partial(delta, RunKind.KNOCKOUT), evidence)
    findings.compare("D04.delta_complement", partial(delta, RunKind.CIRCUIT), evidence)
    runs = {"full": evidence.own.full, "circuit": evidence.own.circuit, "knockout": evidence.own.knockout}
    findings.tables["prompts"] = context.prompt_table({f"ce_{name}": -read["logprob"] for name, read in runs.items()})


PROTOCOL = ablated_spec(
    id="d04",
    title="D04: cross-entropy delta",
    question="Does removing the circuit cost more loss than removing everything else?",
    shows="the circuit is more necessary than all the other nodes together",
    does_not_show="that it is sufficient",
    method="The cross-entropy delta is the rise in the answer's cross-entropy when the circuit is ablated, over its "
    "rise when everything else is.",
    validity="internal",
    criterion="I1 necessity",
    by_level={"edges": {"shows": "the circuit is more necessary than all the other edges together"}},
    run=run,
    settings=Settings,
    gates=lambda s: {"D04.ce_delta": Threshold(s.threshold)},
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB, RunKind.KNOCKOUT: ReadoutLevel.VOCAB},
    order=5,
    claims={
        "D04.ce_delta": Checks("necessary", "removing it costs too little loss, beside removing everything else (D04)")
    },
    nouns={"D04.ce_delta": "that ratio"},
)
