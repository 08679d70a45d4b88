"""The methods that score components. To add one, give it an entry in `FINDERS`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from circuiteval.circuits.sites import NEURON_LEVEL
from circuiteval.core import InputError, listed
from circuiteval.engine import analyses
from circuiteval.engine.intervention import FULL, Intervention, MetricName, Objective, RunKind
from circuiteval.models.families import FAMILIES
from circuiteval.protocols import RunContext
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.ranking import FoldScores
from circuiteval.protocols.discovery.discover.split import folds_of

LEARNED = "learned"  # the method that trains a finder's scores
METRICS = {
    "ld": "LD",
    "prob_diff": "the answer's probability minus the wrong answer's",
    "logprob": "the answer's log-probability",
    "kl": "minus the KL divergence from the full model",
}


class FinderSettings(NamedTuple):
    """The settings of `discover` that a method reads."""

    metric: MetricName
    steps: int
    candidates: Candidates


class Finder(NamedTuple):
    """One value of `protocol.method`."""

    find: Callable[[RunContext, FinderSettings], FoldScores]  # its context holds only the ranking prompts
    scoring: str  # what a component's score is, in words, with the fields `metric` and `steps`
    check: Callable[[RunContext, FinderSettings], None] = lambda context, settings: None  # refuses what it can't do
    by_position: bool = False  # whether it scores the `places` of its candidates

    def describe(self, metric: str, steps: int) -> str:
        return self.scoring.format(metric=METRICS[metric], steps=steps)


def usual_method(level: str, metric: str) -> str:
    """Return the method that `protocol.method=auto` stands for."""
    return first_order_method(level, metric) if level == NEURON_LEVEL else LEARNED


def first_order_method(level: str, metric: str) -> str:
    """Return the finder whose scores `learned` starts from."""
    return "relp" if level == NEURON_LEVEL and metric != "kl" else "eap_ig"


def _fold_scores(candidates: Candidates, at_places: np.ndarray, folds: np.ndarray) -> FoldScores:
    return FoldScores(candidates.graph, candidates.sums_from(at_places), np.bincount(folds), candidates.positions)


def _gradients(
    context: RunContext, settings: FinderSettings, integrated: bool = False, relp: bool = False
) -> FoldScores:
    objective = Objective(settings.metric, settings.steps if integrated else None, relp)
    folds = folds_of(context.prompts, context.seed)
    on = np.arange(len(folds))
    sums = analyses.gradients.attribute(
        context.engine, context.runner, objective, on, folds, settings.candidates.places
    )
    return _fold_scores(settings.candidates, sums, folds)


def _check_eap(context: RunContext, settings: FinderSettings) -> None:
    if settings.metric == "kl":
        raise InputError(
            "The KL's gradient is 0 in the full run, so eap and relp would score nothing. "
            "Use protocol.method=eap_ig, or another protocol.metric."
        )


def _check_relp(context: RunContext, settings: FinderSettings) -> None:
    _check_eap(context, settings)
    if context.model_info.family is None:
        raise InputError(
            f"relp has rules for the norms and MLPs of {listed([family.name for family in FAMILIES.values()])}, and "
            f"{context.model_info.name} has another architecture. Use protocol.method=eap_ig."
        )


def _exact(context: RunContext, settings: FinderSettings) -> FoldScores:
    graph = context.graph
    objective = Objective(settings.metric)
    folds = folds_of(context.prompts, context.seed)
    alone = (graph.select([i], {i: place}) for place in settings.candidates.places or [()] for i in range(len(graph)))
    knockouts = [Intervention(RunKind.KNOCKOUT, each) for each in alone]
    full, *knocked = map(objective.gain, context.runner.run([FULL, *knockouts], objective.readout))
    sums = np.stack([np.bincount(folds, full - each) for each in knocked], axis=1)
    return _fold_scores(settings.candidates, sums, folds)


def _check_exact(context: RunContext, settings: FinderSettings) -> None:
    if not context.graph.patched_one_by_one:
        raise InputError(
            f"protocol.method=exact takes a run for each of {context.graph}, which is too many. "
            "Leave protocol.method out, or set protocol.level=nodes."
        )


FALL = "the fall in {metric} when it is ablated"
INTEGRATED = "EAP-IG's estimate, with {steps} steps along the token embeddings, of "
FIRST_ORDER = "the first-order estimate (EAP), in the full run, of "
RELEVANCE = "relevance patching's estimate (RelP), in the full run, of "
FINDERS = {
    "eap_ig": Finder(partial(_gradients, integrated=True), INTEGRATED + FALL, by_position=True),
    "eap": Finder(_gradients, FIRST_ORDER + FALL, _check_eap, by_position=True),
    "relp": Finder(partial(_gradients, relp=True), RELEVANCE + FALL, _check_relp, by_position=True),
    "exact": Finder(_exact, FALL, _check_exact, by_position=True),
}
