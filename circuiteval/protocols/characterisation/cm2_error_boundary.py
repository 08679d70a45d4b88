from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import Schema, note_method
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.prompts import LEVELS, MIN_GROUP, PromptSet
from circuiteval.protocols import Checks, Comparison, Findings, RunContext, RunKind, Runs, SettingsWords, ablated_spec
from circuiteval.protocols.framework.difficulty import across_levels
from circuiteval.results import Metric
from circuiteval.results.metric import SIGNED_UNIT, Threshold
from circuiteval.stats import Resample, ratio

GATE = "CM2.error_boundary_analysis"


class Settings(Schema):
    threshold: float
    faithful_above: float
    per_level: int = Field(ge=MIN_GROUP, le=HIGHEST_CAP)


def outcomes(above: float, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Tell for each prompt whether the model is right, and whether the circuit is faithful."""
    return runs.full["ld"] > 0, runs.circuit["ld"] > above * np.abs(runs.full["ld"])


def agreement(above: float, runs: Runs, resample: Resample) -> np.ndarray:
    return resample.mean(np.equal(*outcomes(above, runs)))


def kappa(above: float, runs: Runs, resample: Resample) -> np.ndarray:
    right, faithful = map(resample.mean, outcomes(above, runs))
    chance = right * faithful + (1 - right) * (1 - faithful)
    return ratio(agreement(above, runs, resample) - chance, 1 - chance)


def _why_by_chance(metric: Metric) -> str | None:
    """Return a reason if κ may be 0: a circuit that is always "faithful" agrees with a mostly right model."""
    intervals = [each for each in (metric.ci, metric.ci_templates) if each]
    if intervals and not any((low or 0) <= 0 <= (high or 0) for low, high in intervals):
        return None
    return "Chance may explain the agreement, as the interval of Cohen's κ doesn't leave out 0."


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    runner, on = across_levels(context, settings.per_level, per_level=True)
    items = [runner.prompts.items[i] for i in on]
    levels = np.array([item.prompt.difficulty or "all" for item in items])
    fewer = on[PromptSet(items).stratified(context.baseline.prompts, context.seed)]
    own, empty = context.runs([context.selection, context.nothing], RunKind.CIRCUIT, runner=runner, on=on)
    sets = [context.selection, *context.random_sets()]
    on_fewer, *random = context.runs(sets, RunKind.CIRCUIT, runner=runner, on=fewer)
    sample = runner.prompts.sample.only(on)
    evidence = Comparison(own, sample.within(levels), random, (on_fewer, len(fewer)), empty)

    above = settings.faithful_above
    right, faithful = outcomes(above, own)
    constant = "The model and the circuit each do the same on every prompt, so chance explains any agreement."
    beyond_chance = findings.compare("CM2.kappa", partial(kappa, above), evidence, why_undefined=constant)
    why = "The model makes no error on these prompts." if right.all() else _why_by_chance(beyond_chance)
    findings.compare(GATE, partial(agreement, above), evidence, why_uninformative=why)
    findings.metrics.reverse()  # the gate leads
    for level in sorted(set(levels), key=[*LEVELS, *sorted(set(levels))].index):
        findings.mean(f"CM2.accuracy_{level}", right[levels == level], sample.only(levels == level))
        findings.mean(f"CM2.faithful_{level}", faithful[levels == level], sample.only(levels == level))
    if len(set(levels)) == 1:
        note_method("The prompts had one level of difficulty.")

    findings.tables["agreement"] = pd.DataFrame(
        {"model_correct": a, "circuit_faithful": b, "n": int(((right == a) & (faithful == b)).sum())}
        for a in (True, False)
        for b in (True, False)
    )
    columns = {"difficulty": levels, "ld_full": own.full["ld"], "ld_circuit": own.circuit["ld"], "faithful": faithful}
    findings.tables["prompts"] = context.prompt_table(columns, runner.prompts, on)


def _wider_claim(metrics: Mapping[str, Metric]) -> str | None:
    """Return the wider statement of generality that an informative pass on several levels of difficulty earns."""
    levels = sum(metric_id.startswith("CM2.accuracy_") for metric_id in metrics)
    if metrics[GATE].verdict == "pass" and metrics[GATE].informative and levels > 1:
        return "The circuit still follows the model on padded and on harder prompts."
    return None


PROTOCOL = ablated_spec(
    id="cm2",
    title="CM2: error boundary",
    question="Do the circuit and the model fail on the same prompts?",
    shows="the circuit and the model succeed and fail together",
    does_not_show="why they fail",
    method="The error boundary is the share of easy, medium and hard prompts on which the model being right (LD > 0) "
    "agrees with the circuit being faithful (circuit-only LD over the full model's absolute LD, above a cut-off).",
    validity="external",
    criterion="error analysis at boundaries (proposed)",
    run=run,
    settings=Settings,
    gates=lambda s: {GATE: Threshold(s.threshold)},
    order=15,
    claims={GATE: Checks("general", "it doesn't succeed and fail where the model does (CM2)", restates=_wider_claim)},
    ranges={"CM2.kappa": SIGNED_UNIT},
    nouns={GATE: "that share"},
    settings_words=SettingsWords(
        sentences=["The cut-off was {faithful_above}, and each level had up to {per_level} prompts."]
    ),
)
