"""The methods that find a circuit. To add one, give it an entry in `FINDERS`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from circuiteval.circuits import Graph
from circuiteval.core import InputError, Schema
from circuiteval.engine import analyses
from circuiteval.engine.intervention import FULL, Intervention, MetricName, Objective, RunKind
from circuiteval.protocols import RunContext
from circuiteval.protocols.discovery.discover.ranking import FoldScores
from circuiteval.protocols.discovery.discover.split import folds_of

MOST_STEPS = 100
METRICS = {
    "ld": "LD",
    "prob_diff": "the answer's probability minus the wrong answer's",
    "logprob": "the answer's log-probability",
    "kl": "minus the KL divergence from the full model",
}


class FinderSettings(Schema):
    """The settings of `discover` that a method reads."""

    metric: MetricName
    steps: int = Field(ge=1, le=MOST_STEPS)


class Finder(NamedTuple):
    """One value of `protocol.method`."""

    find: Callable[[RunContext, FinderSettings], FoldScores]  # its context holds only the ranking prompts
    scoring: str  # what a component's score is, in words, with the fields `metric` and `steps`
    check: Callable[[FinderSettings, type[Graph]], None] = lambda settings, graph: None  # refuses what it can't do

    def describe(self, metric: str, steps: int) -> str:
        return self.scoring.format(metric=METRICS[metric], steps=steps)


def _eap(context: RunContext, settings: FinderSettings, integrated: bool = False) -> FoldScores:
    objective = Objective(settings.metric, settings.steps) if integrated else Objective(settings.metric)
    folds = folds_of(context.prompts, context.seed)
    sums = analyses.gradients.attribute(context.engine, context.runner, objective, np.arange(len(folds)), folds)
    return FoldScores(context.graph, sums, np.bincount(folds))


def _check_eap(settings: FinderSettings, graph: type[Graph]) -> None:
    if settings.metric == "kl":
        raise InputError(
            "The KL's gradient is 0 in the full run, so protocol.method=eap would score nothing. "
            "Use protocol.method=eap_ig, or another protocol.metric."
        )


def _exact(context: RunContext, settings: FinderSettings) -> FoldScores:
    graph = context.graph
    objective = Objective(settings.metric)
    folds = folds_of(context.prompts, context.seed)
    knockouts = [Intervention(RunKind.KNOCKOUT, graph.select([i])) for i in range(len(graph))]
    full, *knocked = map(objective.gain, context.runner.run([FULL, *knockouts], objective.readout))
    sums = np.stack([np.bincount(folds, full - each) for each in knocked], axis=1)
    return FoldScores(graph, sums, np.bincount(folds))


def _check_exact(settings: FinderSettings, graph: type[Graph]) -> None:
    if not graph.patched_one_by_one:
        raise InputError(
            f"protocol.method=exact takes a run for each component, and there are too many {graph.level}. "
            "Use protocol.method=eap_ig, or protocol.level=nodes."
        )


FALL = "the fall in {metric} when it is ablated"
INTEGRATED = "EAP-IG's estimate, with {steps} steps along the token embeddings, of "
FINDERS = {
    "eap_ig": Finder(partial(_eap, integrated=True), INTEGRATED + FALL),
    "eap": Finder(_eap, "the first-order estimate (EAP), in the full run, of " + FALL, _check_eap),
    "exact": Finder(_exact, FALL, _check_exact),
}
