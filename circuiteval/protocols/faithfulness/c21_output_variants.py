"""C21: output variants."""

import math
from functools import partial

import numpy as np

from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Findings
from circuiteval.protocols.framework.runs import Runs, normalized, note_unstable_scale
from circuiteval.protocols.framework.spec import OneThreshold, ProtocolSpec
from circuiteval.results.metric import Threshold
from circuiteval.stats.bootstrap import Resample, observed, ratio

VARIANTS = ("ld", "logprob", "prob", "top1", "kl")
LOW_MEAN = 0.5


def spread(runs: Runs, resample: Resample) -> np.ndarray:
    five = np.stack([normalized(runs, resample, name) for name in VARIANTS])
    return ratio(five.std(axis=0), np.abs(five.mean(axis=0)))


def run(context: RunContext, settings: OneThreshold, findings: Findings) -> None:
    evidence, blocked = context.compare(RunKind.CIRCUIT), context.blocked
    flat = [name for name in VARIANTS if math.isnan(observed(partial(normalized, evidence.own, name=name), evidence.n))]
    why = (
        f"The full and the empty run have the same {' and '.join(flat)}, which leaves no scale to normalise by. "
        "Use prompts on which the model ranks the answer first."
        if flat
        else "The five variants average about 0, so their spread has no scale."
    )
    gate = findings.compare("C21.output_variants", spread, evidence, blocked=blocked, why_undefined=why)
    five = [
        findings.compare(f"C21.{name}", partial(normalized, name=name), evidence, blocked=blocked, why_undefined=why)
        for name in VARIANTS
    ]
    if gate.verdict == "pass" and (mean := np.mean([metric.value or 0 for metric in five])) < LOW_MEAN:
        findings.caveats.append(f"The five variants agree, but on a low figure: their mean is {mean:.2f}.")
    for name, metric in zip(VARIANTS, five, strict=True):
        if metric.value is not None:
            note_unstable_scale(findings, evidence.own, name)


PROTOCOL = ProtocolSpec(
    id="c21",
    title="C21: output variants",
    question="Does the circuit recover the same share by five measures of the output?",
    shows="the claim doesn't hang on one output metric",
    does_not_show="that faithfulness is high",
    method="Output variants normalises the circuit-only LD, log-probability, probability, top-1 accuracy and KL "
    "between the empty and the full run, and gives the five's SD over their absolute mean.",
    validity="internal",
    criterion="I2 sufficiency",
    evidence="intervention",
    run=run,
    settings=OneThreshold,
    gates=lambda s: {"C21.output_variants": Threshold(high=s.threshold)},
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB},
    bundles=("all", "ablated"),
    order=3,
)
