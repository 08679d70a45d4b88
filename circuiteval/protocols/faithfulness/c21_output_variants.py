import math
from functools import partial

import numpy as np

from circuiteval.core import listed
from circuiteval.protocols import Checks, Findings, OneThreshold, ReadoutLevel, RunContext, RunKind, ablated_spec
from circuiteval.protocols.framework.runs import Runs, gap_sign, normalized
from circuiteval.results.metric import NON_NEGATIVE, Threshold
from circuiteval.stats import Resample, observed, ratio

VARIANTS = ("ld", "logprob", "prob", "top1", "kl")
LOW_MEAN = 0.5


def spread(runs: Runs, resample: Resample) -> np.ndarray:
    """Return the SD of the five normalised variants over their absolute mean."""
    five = np.stack([normalized(runs, resample, name) for name in VARIANTS])
    return ratio(five.std(axis=0), np.abs(five.mean(axis=0)))


def run(context: RunContext, settings: OneThreshold, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT)
    n = len(context.prompts)
    flat = [name for name in VARIANTS if math.isnan(observed(partial(normalized, evidence.own, name=name), n))]
    why = (
        f"The full and the empty run have the same {' and '.join(flat)}, which leaves no scale to normalise by. "
        "Use prompts on which the model ranks the answer first."
        if flat
        else "The five variants average about 0, so their spread has no scale."
    )
    compare = partial(findings.compare, evidence=evidence, undefined_reason=context.undefined_reason, why_undefined=why)
    gate = compare("C21.output_variants", spread)
    five = [compare(f"C21.{name}", partial(normalized, name=name)) for name in VARIANTS]
    mean = np.mean([metric.value or 0 for metric in five])
    unclear = [name for name in VARIANTS if not gap_sign(evidence.own, context.sample, context.seed, name)]
    if context.no_scale:
        findings.mark_uninformative(gate.id, context.no_scale)
    elif unclear:
        findings.mark_uninformative(gate.id, f"The full and the empty run don't clearly differ in {listed(unclear)}.")
    elif gate.verdict == "pass" and mean < LOW_MEAN:
        findings.mark_uninformative(gate.id, f"The five variants agree, but on a low figure: their mean is {mean:.2f}.")


PROTOCOL = ablated_spec(
    id="c21",
    title="C21: output variants",
    question="Does the circuit recover the same share by five measures of the output?",
    shows="the claim doesn't hang on one output metric",
    does_not_show="that faithfulness is high",
    method="Output variants normalises the circuit-only LD, log-probability, probability, top-1 accuracy and KL "
    "between the empty and the full run, and gives the five's SD over their absolute mean.",
    validity="internal",
    criterion="I2 sufficiency",
    run=run,
    settings=OneThreshold,
    gates=lambda s: {"C21.output_variants": Threshold(high=s.threshold)},
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB},
    order=3,
    claims={"C21.output_variants": Checks("sufficient", "five ways of scoring it disagree (C21)")},
    ranges={"C21.output_variants": NON_NEGATIVE, "C21.kl": (-math.inf, 1.0)},
    nouns={"C21.output_variants": "that spread"},
)
