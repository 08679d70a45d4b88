import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.prompts import LEVELS, MIN_GROUP
from circuiteval.protocols import Checks, Companion, Comparison, Findings, RunContext, Schema, Undefined, ablated_spec
from circuiteval.protocols.framework.difficulty import across_levels
from circuiteval.protocols.framework.spec import SettingsWords
from circuiteval.results.metric import SIGNED_UNIT, Threshold
from circuiteval.stats import Resample, Sample, out_of_fold_labels, ratio

FOLDS = 5
# Sorted logits tell the template more than the answer, so each gate has a companion that reads LD alone.
COMPANIONS = {
    "D09.subnetwork_probe": "D09.margin_probe",
    "D09.advantage": "D09.margin_advantage",
    "D09.z_score": "D09.margin_z",
}
CHECK = Checks("general", "its output doesn't tell well enough when the model is right (D09)")


class Hits(NamedTuple):
    """Where a set's probe was right, and how its rivals' did. Whole numbers, so that sets which score alike tie."""

    own: np.ndarray  # [prompt]
    of_rivals: np.ndarray  # [prompt]: how many of theirs were right
    rivals: int
    squares: int  # the sum over the rivals of the squared number of their hits

    def for_rival(self, hits: np.ndarray) -> "Hits":
        """Return the hits of one of the rivals, set against the other rivals."""
        return Hits(hits, self.of_rivals - hits, self.rivals - 1, self.squares - int(hits.sum()) ** 2)

    @property
    def spread(self) -> float:
        """The SD of the rivals' accuracies."""
        deviations = self.rivals * self.squares - int(self.of_rivals.sum()) ** 2
        return math.sqrt(deviations / (self.rivals * (self.rivals - 1))) / len(self.own)


class Settings(Schema):
    accuracy: float
    advantage: float
    z_score: float
    label: Literal["ld", "top1"]
    prompts: int = Field(ge=MIN_GROUP * len(LEVELS), le=HIGHEST_CAP)
    per_class: int = Field(ge=FOLDS, le=HIGHEST_CAP)
    min_per_class: int = Field(ge=FOLDS, le=HIGHEST_CAP)


def out_of_fold_hits(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Tell for each prompt whether a probe that was trained on the other folds gets its label right."""
    from sklearn.model_selection import StratifiedKFold

    return out_of_fold_labels(features, labels, StratifiedKFold(FOLDS, shuffle=True, random_state=seed)) == labels


def advantage(hits: Hits, resample: Resample) -> np.ndarray:
    """Return the set's accuracy minus its rivals' mean accuracy."""
    # A single division, so that rounding can't put a value that meets its threshold below it.
    return resample.counts @ (hits.rivals * hits.own - hits.of_rivals) / (resample.sizes * hits.rivals)


def z_score(hits: Hits, resample: Resample) -> np.ndarray:
    # The sets' SD is held at its observed value: resampling would add the prompts' noise to it a second time.
    return ratio(advantage(hits, resample), hits.spread)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    runner, pool = across_levels(context, settings.prompts, per_level=False)
    # A copy in another fold would give the probe its answer.
    pool = pool[runner.prompts.sample.only(pool).distinct]
    (full,) = runner.run([FULL], ReadoutLevel.VOCAB if settings.label == "top1" else ReadoutLevel.LD, pool)
    right = full[settings.label] > 0
    rarer = min(int(right.sum()), int((~right).sum()))
    if rarer < settings.min_per_class:
        raise Undefined(
            f"The model is right on {right.sum()} and wrong on {(~right).sum()} of {len(pool)} prompts, and the probe "
            f"needs {settings.min_per_class} of each. Add prompts of the rarer kind, raise D09's prompts setting, "
            f"or try its label={'ld' if settings.label == 'top1' else 'top1'}."
        )
    rng = generator(context.seed, Stream.PROBE_SAMPLE)
    size = min(rarer, settings.per_class)
    kept = np.sort(np.concatenate([rng.choice(np.flatnonzero(c), size, replace=False) for c in (right, ~right)]))
    labels = right[kept]

    sets = [context.selection, context.nothing, *context.random_sets()]
    runs = runner.run([FULL, *(Intervention(RunKind.CIRCUIT, each) for each in sets)], ReadoutLevel.LOGITS, pool[kept])
    sample = runner.prompts.sample.only(pool[kept]).within(labels)
    hits, margin_hits = (
        np.stack([out_of_fold_hits(read[name].reshape(len(kept), -1), labels, context.seed) for read in runs], axis=1)
        for name in ("top_logits", "ld")
    )
    whole, own, empty = hits.T[:3]
    _judge(list(COMPANIONS), hits, sample, findings)
    _judge(list(COMPANIONS.values()), margin_hits, sample, findings)
    findings.mean("D09.probe_full", whole, sample)
    findings.mean("D09.probe_empty", empty, sample)
    shuffled = out_of_fold_hits(runs[1]["top_logits"], rng.permutation(labels), context.seed)
    findings.mean("D09.shuffled_accuracy", shuffled, runner.prompts.sample.only(pool[kept]))
    columns = {"model_right": labels, "probe_right": own, "margin_probe_right": margin_hits[:, 1]}
    findings.tables["prompts"] = context.prompt_table(columns, runner.prompts, pool[kept])


def _judge(ids: list[str], hits: np.ndarray, sample: Sample, findings: Findings) -> None:
    """Add a probe's three gates. `hits` has columns for the model, the circuit, the empty one and each random set."""
    random = hits[:, 3:]
    totals = random.sum(axis=1), random.shape[1], int((random.sum(axis=0) ** 2).sum())
    whole, own, empty = (Hits(column, *totals) for column in hits.T[:3])
    rivals = [own.for_rival(column) for column in random.T]
    evidence = Comparison(own, sample, rivals, empty=empty, ceiling=("the whole model", whole))
    findings.compare(ids[0], lambda hits, resample: resample.mean(hits.own), evidence)
    for metric_id, statistic, least in ((ids[1], advantage, 1), (ids[2], z_score, 2)):
        if len(rivals) < least:
            findings.undefined(metric_id, f"It needs {least} or more random sets. Raise baseline.sets.")
        else:
            enough = evidence if len(rivals) > least else replace(evidence, random=())
            findings.compare(metric_id, statistic, enough, why_undefined="All the random sets score alike.")


def gates(settings: Settings) -> dict[str, Threshold]:
    return dict(zip(COMPANIONS, map(Threshold, [settings.accuracy, settings.advantage, settings.z_score]), strict=True))


PROTOCOL = ablated_spec(
    id="d09",
    version=2,
    title="D09: subnetwork probe",
    question="Can the circuit's output tell when the full model is right?",
    shows="the model's success can be decoded from the circuit's output, better than from random sets'",
    does_not_show="that the circuit causes that success",
    method="The subnetwork probe is an L2 logistic regression (C = 1) from the 100 largest absolute centred logits of "
    "the circuit-only run to whether the full model is right, on balanced classes from all difficulty levels, scored "
    "out of fold over five stratified folds. Its companions are the same probe on the circuit-only LD alone.",
    validity="internal",
    criterion="I2 sufficiency",
    evidence="association",
    run=run,
    settings=Settings,
    gates=gates,
    companions=lambda s: {COMPANIONS[gate]: Companion(gate, threshold) for gate, threshold in gates(s).items()},
    order=14,
    claims=dict.fromkeys(COMPANIONS, CHECK),
    ranges={"D09.*advantage": SIGNED_UNIT},
    nouns={
        "D09.subnetwork_probe": "the probe's accuracy",
        "D09.margin_probe": "the accuracy from LD alone",
        **dict.fromkeys(["D09.advantage", "D09.margin_advantage"], "its advantage over random sets"),
        **dict.fromkeys(["D09.z_score", "D09.margin_z"], "its z-score"),
    },
    settings_words=SettingsWords(
        sentences=[
            "Up to {prompts} prompts were labelled, the model being right where {label}, and each class had between "
            "{min_per_class} and {per_class} of them."
        ],
        choices={"label": {"ld": "LD > 0", "top1": "the answer was its top token"}},
        told=["accuracy"],
    ),
)
