"""D09: subnetwork probe."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.prompts import LEVELS, MIN_GROUP
from circuiteval.protocols import Comparison, Findings, ProtocolSpec, RunContext, Schema, Threshold, Undefined
from circuiteval.protocols.framework.difficulty import across_levels
from circuiteval.stats import Resample, out_of_fold_labels, ratio

FOLDS = 5

Hits = tuple[np.ndarray, np.ndarray]  # whether the probe was right: a set's [prompt], and its rivals' [prompt, set]


class Settings(Schema):
    accuracy: float
    advantage: float
    z_score: float
    label: Literal["ld", "top1"]
    prompts: int = Field(ge=MIN_GROUP * len(LEVELS))
    per_class: int = Field(ge=FOLDS)
    min_per_class: int = Field(ge=FOLDS)


def out_of_fold_hits(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedKFold

    return out_of_fold_labels(features, labels, StratifiedKFold(FOLDS, shuffle=True, random_state=seed)) == labels


def advantage(hits: Hits, resample: Resample) -> np.ndarray:
    return resample.mean(hits[0]) - resample.mean(hits[1]).mean(axis=1)


def z_score(hits: Hits, resample: Resample) -> np.ndarray:
    # The sets' SD is held at its observed value: resampling would add the prompts' noise to it a second time.
    return ratio(advantage(hits, resample), hits[1].mean(axis=0).std(ddof=1))


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    runner, pool = across_levels(context, settings.prompts, per_level=False)
    (full,) = runner.run([FULL], ReadoutLevel.VOCAB if settings.label == "top1" else ReadoutLevel.LD, pool)
    right = full[settings.label] > 0
    each = min(int(right.sum()), int((~right).sum()))
    if each < settings.min_per_class:
        raise Undefined(
            f"The model is right on {right.sum()} and wrong on {(~right).sum()} of {len(pool)} prompts, and the probe "
            f"needs {settings.min_per_class} of each. Add prompts of the rarer kind, raise D09's prompts setting, "
            f"or try its label={'ld' if settings.label == 'top1' else 'top1'}."
        )
    rng = generator(context.seed, Stream.PROBE_SAMPLE)
    size = min(each, settings.per_class)
    kept = np.sort(np.concatenate([rng.choice(np.flatnonzero(c), size, replace=False) for c in (right, ~right)]))
    labels = right[kept]

    sets = [context.selection, *context.random_sets()]
    runs = runner.run([Intervention(RunKind.CIRCUIT, each) for each in sets], ReadoutLevel.LOGITS, pool[kept])
    features = [read["top_logits"] for read in runs]
    hits = np.stack([out_of_fold_hits(each, labels, context.seed) for each in features], axis=1)
    own, random = hits[:, 0], hits[:, 1:]
    rivals = [(random[:, i], np.delete(random, i, axis=1)) for i in range(random.shape[1])]
    evidence = Comparison((own, random), len(kept), rivals, strata=labels)
    findings.compare("D09.subnetwork_probe", lambda hits, resample: resample.mean(hits[0]), evidence)
    for metric_id, statistic, least in (("D09.advantage", advantage, 1), ("D09.z_score", z_score, 2)):
        if len(rivals) < least:
            findings.undefined(metric_id, f"It needs {least} or more random sets. Raise baseline.sets.")
        else:
            enough = evidence if len(rivals) > least else replace(evidence, random=())
            findings.compare(metric_id, statistic, enough, why_undefined="All the random sets score alike.")
    findings.mean("D09.shuffled_accuracy", out_of_fold_hits(features[0], rng.permutation(labels), context.seed))
    columns = {"model_right": labels, "probe_right": own}
    findings.tables["prompts"] = context.prompt_table(columns, runner.prompts, pool[kept])


PROTOCOL = ProtocolSpec(
    id="d09",
    title="D09: subnetwork probe",
    question="Can the circuit's output tell when the full model is right?",
    shows="the model's success can be decoded from the circuit's output, better than from random sets'",
    does_not_show="that the circuit causes that success",
    method="The subnetwork probe is an L2 logistic regression (C = 1) from the 100 largest absolute centred logits of "
    "the circuit-only run to whether the full model is right, on balanced classes from all difficulty levels, scored "
    "out of fold over five stratified folds.",
    validity="internal",
    criterion="I2 sufficiency",
    evidence="association",
    run=run,
    settings=Settings,
    gates=lambda s: {
        "D09.subnetwork_probe": Threshold(s.accuracy),
        "D09.advantage": Threshold(s.advantage),
        "D09.z_score": Threshold(s.z_score),
    },
    bundles=("all", "ablated"),
    order=14,
)
