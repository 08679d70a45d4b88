"""CUSTOM: the means of the functions that a caller gave `evaluate` as `metrics`."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from circuiteval.core import listed
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, RunKind, Runs
from circuiteval.protocols.framework.runs import gap_sign, normalized
from circuiteval.protocols.own.scores import (
    OwnSettings,
    Score,
    check_score,
    code_hash,
    note_dropped_sets,
    own_spec,
    score_runner,
    scores_in,
    why_no_value,
)
from circuiteval.stats import Resample

CUSTOM = "custom"


def custom_metrics(metrics: Mapping[str, Score]) -> tuple[ProtocolSpec, OwnSettings]:
    """Return the protocol that reports these functions' means, and its settings."""
    for name, score in metrics.items():
        check_score(name, score)
    spec = own_spec(
        id=CUSTOM,
        title="CUSTOM: own metrics",
        question="What do the circuit alone and the model without it score on these metrics?",
        method=f"We scored the last token's logits with our own functions ({listed(list(metrics))}), and took the mean "
        "over prompts for the full model, the empty circuit, the circuit alone and the model with the circuit ablated. "
        "The normalised score is 0 for the empty circuit and 1 for the full model.",
        counted=False,
        run=partial(_run, metrics),
        # It takes the weights, but a mistake in a function then shows before the other protocols have run.
        check=lambda context, settings: score_runner(context, metrics).try_out(),
    )
    return spec, OwnSettings.model_validate({"code_hash": code_hash(metrics.values())})


def _run(metrics: Mapping[str, Score], context: RunContext, settings: OwnSettings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT, RunKind.KNOCKOUT, runner=score_runner(context, metrics))
    runs = evidence.own
    columns = {}
    for name in metrics:
        why = partial(why_no_value, context, runs, name)
        for run in ("full", "empty", "circuit", "knockout"):
            columns[f"{name}_{run}"] = scores = scores_in(runs, run, name)
            metric_id = f"CUSTOM.{name}.{run}"
            if reason := why([run]):
                findings.undefined(metric_id, reason)
            elif run in ("full", "empty"):
                findings.mean(metric_id, scores, context.sample)
            else:
                findings.compare(metric_id, partial(_mean, run, name), evidence)
        share = partial(normalized, name=name)
        no_share = why(["full", "empty", "circuit"])
        if not no_share and not gap_sign(runs, context.sample, context.seed, name):
            no_share = f"The full and the empty run don't clearly differ in {name}, so there is no scale between them."
        findings.compare(f"CUSTOM.{name}.normalized", share, evidence, undefined_reason=no_share)
    note_dropped_sets(findings)
    findings.tables["prompts"] = context.prompt_table(columns)


def _mean(run: str, name: str, runs: Runs, resample: Resample) -> np.ndarray:
    return resample.mean(scores_in(runs, run, name))
