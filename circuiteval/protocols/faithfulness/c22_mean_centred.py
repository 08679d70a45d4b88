import numpy as np

from circuiteval.engine.intervention import FULL
from circuiteval.protocols import Findings, ProtocolSpec, ReadoutLevel, RunContext, Schema, SettingsWords, Threshold
from circuiteval.stats import ratio


class Settings(Schema):
    low: float
    high: float


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    (full,) = context.runner.run([FULL], ReadoutLevel.LOGITS)
    ld = full["ld"]
    centered = full["ld_centered"]
    findings.estimate(
        "C22.mean_centered_logit",
        lambda resample: ratio(resample.mean(centered), resample.mean(ld)),
        context.sample,
        why_undefined="The mean LD is about 0, so there is no ratio. C22.max_discrepancy still checks the pipeline.",
    )
    findings.exact("C22.max_discrepancy", np.abs(centered - ld).max(), n=len(ld))


PROTOCOL = ProtocolSpec(
    id="c22",
    title="C22: mean-centred LD",
    question="Is LD unchanged when the logits are centred, as it must be?",
    shows="the pipeline computes LD soundly in this dtype",
    does_not_show="anything about the circuit",
    method="As a check of the pipeline, the full model's LD was computed again from logits centred over the "
    "vocabulary, in the run's dtype.",
    validity="internal",
    criterion="I2 sufficiency",
    evidence="pipeline check",
    counted=False,
    run=run,
    settings=Settings,
    gates=lambda s: {"C22.mean_centered_logit": Threshold(s.low, s.high)},
    bundles=("all",),
    order=4,
    nouns={"C22.mean_centered_logit": "the ratio of the two"},
    settings_words=SettingsWords(told=["low", "high"]),
)
