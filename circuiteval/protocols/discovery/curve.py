"""The faithfulness curve of a ranking, with MIB's two summaries (Mueller et al. 2025)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Ranking
from circuiteval.core import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols import Comparison, Findings, ProtocolSpec, RunContext, RunKind, Runs, Schema
from circuiteval.protocols.framework.runs import normalized
from circuiteval.stats import Resample, with_interval

Curve = list[Runs]  # one for each fraction


class Settings(Schema):
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=2)
    random_rankings: int = Field(ge=0)


def check(context: RunContext, settings: Settings) -> Ranking:
    if context.circuit.ranking is None:
        raise InputError(
            f"curve needs a ranked circuit, and {context.circuit.name!r} has no scores. +protocol=patching writes "
            "ranking.json; give it as circuit=file circuit.path=FILE."
        )
    if settings.fractions != sorted(set(settings.fractions)):
        raise InputError("curve's fractions must rise from first to last.")
    return context.circuit.ranking


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    ranking, n, blocked = check(context, settings), len(context.prompts), context.blocked
    graph = ranking.widened(context.graph)
    runner, findings.universe = context.runner_for(graph=graph), graph.universe
    if unranked := len(graph) - len(ranking.scores):
        findings.caveats.append(f"Of {graph}, {unranked} {graph.level} have no score, and count as 0.")
    sizes = [math.floor(fraction * len(graph) + 1e-9) for fraction in settings.fractions]

    def curve(order: Sequence[int], on: np.ndarray | None = None) -> Curve:
        return context.runs([graph.select(order[:size]) for size in sizes], RunKind.CIRCUIT, runner=runner, on=on)

    def cpr(runs: Curve, resample: Resample) -> np.ndarray:
        return np.trapezoid([normalized(each, resample) for each in runs], settings.fractions, axis=0)

    def cmd(runs: Curve, resample: Resample) -> np.ndarray:
        return np.trapezoid([np.abs(1 - normalized(each, resample)) for each in runs], settings.fractions, axis=0)

    rng = generator(context.seed, Stream.RANDOM_RANKINGS)
    count = min(settings.random_rankings, context.baseline.sets)
    random = [curve(rng.permutation(len(graph)).tolist(), context.subset) for _ in range(count)]
    curves: dict[str, tuple[list[Curve], int]] = {}
    for name, metric_id, area in (("signed", "CURVE.cpr", cpr), ("absolute", "CURVE.cmd", cmd)):
        order = ranking.order_in(graph, absolute=name == "absolute")
        own = curve(order)
        evidence = Comparison(own, n, random, (curve(order, context.subset), len(context.subset)))
        findings.compare(metric_id, area, evidence, blocked=blocked, note=f"Ranked by score. {ranking.convention}")
        curves[name] = [own], n
    if random:
        curves["random"] = random, len(context.subset)
    findings.tables["points"] = pd.DataFrame(
        {"order": name, "fraction": fraction, graph.level: sizes[i]}
        | with_interval("f", partial(_mean_f, [each[i] for each in some]), size, context.seed, blocked)
        for name, (some, size) in curves.items()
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
    method="The curve is normalised faithfulness at set fractions of the universe, rounded down to whole nodes; CPR is "
    "the trapezoid area under it with nodes ranked by signed score, and CMD the area under its distance from 1 with "
    "nodes ranked by absolute score (Mueller et al. 2025).",
    evidence="intervention",
    run=run,
    settings=Settings,
    check=check,
)
