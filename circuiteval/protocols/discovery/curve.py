"""The faithfulness curve of a ranking, with MIB's two summaries (Mueller et al. 2025)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Ranking, Selection
from circuiteval.core import InputError, Schema, note_method
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols import Comparison, Findings, ProtocolSpec, RunContext, RunKind, SettingsWords, TableFigure
from circuiteval.protocols.framework.runs import Runs, normalized
from circuiteval.results.metric import NON_NEGATIVE
from circuiteval.stats import Resample, Sample, with_interval

ASK_FOR_SIGN = "Set circuit.helpful=positive or circuit.helpful=negative: the sign of what helps the task."
Curve = list[Runs]  # one for each fraction


class Settings(Schema):
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=2)
    random_rankings: int = Field(ge=0, le=HIGHEST_CAP)


def check(context: RunContext, settings: Settings) -> Ranking:
    """Return the circuit's ranking, or refuse a circuit that has none with a known sign."""
    circuit = context.circuit
    if circuit.ranking is None:
        raise InputError(
            circuit.why_unranked
            or "curve needs a ranked circuit, and this one has no scores. +protocol=patching writes "
            "ranking.json; give it as circuit=file circuit.path=FILE."
        )
    if circuit.score_convention is None:
        raise InputError(f"CPR ranks by signed score, and the file doesn't show which sign helps. {ASK_FOR_SIGN}")
    if settings.fractions != sorted(set(settings.fractions)):
        raise InputError("curve's fractions must rise from first to last.")
    return circuit.ranking


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    ranking = check(context, settings)
    graph = context.graph
    reason = context.undefined_reason
    if ranking.unscored:
        note_method(f"Of {graph}, {ranking.unscored:,} {graph.plural} have no score, and count as 0.")
    sizes = [math.floor(fraction * len(graph) + 1e-9) for fraction in settings.fractions]

    def circuits(order: np.ndarray) -> list[Selection]:
        return [graph.select(order[:size]).pruned() for size in sizes]

    def cpr(runs: Curve, resample: Resample) -> np.ndarray:
        return np.trapezoid([normalized(each, resample) for each in runs], settings.fractions, axis=0)

    def cmd(runs: Curve, resample: Resample) -> np.ndarray:
        return np.trapezoid([np.abs(1 - normalized(each, resample)) for each in runs], settings.fractions, axis=0)

    rng = generator(context.seed, Stream.RANDOM_RANKINGS)
    count = min(settings.random_rankings, context.baseline.sets)
    drawn = [circuits(rng.permutation(len(graph))) for _ in range(count)]
    random = [context.runs(sets, RunKind.CIRCUIT, on=context.subset) for sets in drawn]
    curves: dict[str, tuple[list[list[Selection]], list[Curve], Sample]] = {}
    for name, metric_id, area in (("signed", "CURVE.cpr", cpr), ("absolute", "CURVE.cmd", cmd)):
        sets = circuits(ranking.best_first(absolute=name == "absolute"))
        own = context.runs(sets, RunKind.CIRCUIT)
        on_subset = context.runs(sets, RunKind.CIRCUIT, on=context.subset)
        evidence = Comparison(own, context.sample, random, (on_subset, len(context.subset)))
        remark = f"Ranked by score. {context.circuit.score_convention}"
        findings.compare(metric_id, area, evidence, undefined_reason=reason, note=remark)
        curves[name] = [sets], [own], context.sample
    if random:
        curves["random"] = drawn, random, context.sample.only(context.subset)
    findings.tables["points"] = pd.DataFrame(
        {"order": name, "fraction": fraction, graph.level: sizes[i]}
        | ({"after_pruning": np.mean([len(each[i]) for each in kept])} if graph.prunes else {})
        | with_interval("f", partial(_mean_f, [each[i] for each in some]), rows, context.seed, reason)
        for name, (kept, some, rows) in curves.items()
        for i, fraction in enumerate(settings.fractions)
    )


def _mean_f(runs: Sequence[Runs], resample: Resample) -> np.ndarray:
    return np.mean([normalized(each, resample) for each in runs], axis=0)


PROTOCOL = ProtocolSpec(
    id="curve",
    title="Curve: faithfulness by size",
    question="How does faithfulness grow as a ranking's best nodes are added?",
    shows="how well a ranking orders the nodes",
    does_not_show="that any one size is the circuit",
    method="The curve is faithfulness at set fractions of the universe, rounded down to whole nodes; CPR is "
    "the trapezoid area under it with nodes ranked by signed score, and CMD the area under its distance from 1 with "
    "nodes ranked by absolute score (Mueller et al. 2025).",
    evidence="intervention",
    ranges={"CURVE.cmd": NON_NEGATIVE},
    settings_words=SettingsWords(
        sentences=["The fractions were {fractions}, and up to {random_rankings} random rankings served as a control."]
    ),
    figures=[TableFigure("points", "curves.faithfulness_curve", place="faithfulness")],
    by_level={
        "edges": {
            "question": "How does faithfulness grow as a ranking's best edges are added?",
            "shows": "how well a ranking orders the edges",
            "method": "The curve is faithfulness at set fractions of the ranked universe, rounded down, with "
            "edges then pruned; CPR is the trapezoid area under it by signed score, and CMD the area under its "
            "distance from 1 by absolute score (Mueller et al. 2025).",
        },
        "neurons": {
            "question": "How does faithfulness grow as a ranking's best neurons are added?",
            "shows": "how well a ranking orders the neurons",
        },
    },
    run=run,
    takes_ranking=True,
    settings=Settings,
    check=check,
)
