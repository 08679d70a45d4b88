"""The method `learned`: a first-order ranking, trained on the ranking prompts and again on resamples of them.

1. The training's sizes span a hundredfold. They end where the first-order ranking is faithful by itself, or else they
   lie around the size that was asked for.
2. The loss is KL(full ‖ run) plus a share of the distance between the run's metric and the full model's. Each
   is divided by its mean in the empty run, since tasks differ tenfold in how much of the KL their behaviour makes up.
3. For the stability, each retraining draws the folds with replacement. It starts from their first-order scores, and
   has batches and sizes of its own.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core.seeds import Stream, generator
from circuiteval.engine import analyses
from circuiteval.engine.intervention import Objective
from circuiteval.protocols import RunContext
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.ranking import FoldScores, Scores
from circuiteval.protocols.discovery.discover.sizes import enough
from circuiteval.protocols.discovery.discover.split import FOLDS, folds_of
from circuiteval.protocols.discovery.discover.training import Step, Training, draw_steps
from circuiteval.protocols.framework.checkpoint import State
from circuiteval.stats import ABOUT_ZERO

METRIC_WEIGHT = 0.3
SPAN = 100  # of the sizes, from the smallest to the largest
AROUND_SIZE = 10  # they reach this many times a size that was asked for

Readouts = Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """What to train on, and for how long."""

    objective: Objective
    sizes: tuple[int, int]
    steps: int
    retrainings: int


@dataclass(frozen=True)
class TrainedScores(Scores):
    """Scores that were trained. They have no sign, so the weakest is 0."""

    first_order: FoldScores
    plan: Plan
    steps: Sequence[Step]  # of the first training
    trainings: Sequence[Training]  # on the ranking prompts, and then on each resample

    @property
    def candidates(self) -> Candidates:
        return self.first_order.candidates

    @property
    def scores(self) -> np.ndarray:
        return self.trainings[0].ranked

    @property
    def resampling(self) -> str:
        if not self.plan.retrainings:
            return ""
        return (
            f"{self.plan.retrainings} further trainings, each on a bootstrap resample of the ranking prompts (drawn in "
            f"up to {FOLDS} folds), from that resample's first-order scores, and with batches and sizes of its own"
        )

    def spread(self, indices: np.ndarray) -> str:
        if self.plan.retrainings == 2:
            return (
                "It is the overlap of one pair of retrainings, so it has no spread. Raise protocol.retrainings for one."
            )
        return (
            f"Between two of the {self.plan.retrainings} retrainings, the Jaccard indices lie from "
            f"{indices.min():.2f} to {indices.max():.2f}."
        )

    def redrawn(self, seed: int) -> Iterable[np.ndarray]:
        return (each.ranked for each in self.trainings[1:])

    def table(self, chosen: np.ndarray) -> pd.DataFrame:
        return self.candidates.table(chosen).assign(
            score=self.scores[chosen], first_order=self.first_order.scores[chosen]
        )

    def loss_table(self) -> pd.DataFrame:
        """Return a row for each step of the first training."""
        sizes = [step.size for step in self.steps]
        return pd.DataFrame({"step": np.arange(len(sizes)) + 1, "size": sizes, "loss": self.trainings[0].losses})


class Loss:
    """Each prompt's loss, from the arrays or tensors of a run and of the full one."""

    def __init__(self, objective: Objective, empty: Readouts, full: Readouts) -> None:
        self.objective = objective
        self.kl_of_empty = max(float(empty["kl"].mean()), ABOUT_ZERO)
        self.distance_of_empty = max(float(self._distance(empty, full).mean()), ABOUT_ZERO)

    def __call__(self, run: Readouts, full: Readouts) -> Any:
        return run["kl"] / self.kl_of_empty + METRIC_WEIGHT * self._distance(run, full) / self.distance_of_empty

    def _distance(self, run: Readouts, full: Readouts) -> Any:
        return abs(self.objective.value(run) - self.objective.value(full))


def sizes_to_train(seen: RunContext, first_order: FoldScores, size: int | None, within: float) -> tuple[int, int]:
    """Return the smallest and the largest size that a step may draw."""
    largest = AROUND_SIZE * size if size else enough(seen, first_order, within)
    return max(1, largest // SPAN), min(largest, len(first_order.candidates))


def train(seen: RunContext, first_order: FoldScores, plan: Plan) -> TrainedScores:
    """Run every training, or go on from the checkpoint."""
    folds = folds_of(seen.prompts, seen.seed)
    each_once = np.ones(len(first_order.sums), dtype=int)
    stored = seen.checkpoint.load() or {}
    (ends,) = seen.runs([seen.selection])
    loss = Loss(plan.objective, ends.empty, ends.full)
    places = [(name,) for name in first_order.positions]
    gated = analyses.masks.GatedRuns(seen.engine, seen.runner, places, loss)
    progress = seen.runner.batcher.progress
    trainings: list[Training] = []
    schedules = []
    for number, counts in enumerate([each_once, *first_order.fold_counts(seen.seed, plan.retrainings)]):
        prompts = np.repeat(np.arange(len(folds)), counts[folds])
        steps = draw_steps(prompts, plan.sizes, plan.steps, generator(seen.seed, Stream.TRAINING, number))
        training = _restored(stored, number) or Training.starting_from(counts @ first_order.sums / len(prompts))
        trainings.append(training)
        schedules.append(steps)
        progress.stage(f"retraining {number} of {plan.retrainings}, for the stability" if number else "training")
        progress.expect(plan.steps)
        progress.advance(len(training.losses))
        while len(training.losses) < plan.steps:
            training.advance(steps, gated.gradient)
            seen.checkpoint.save(partial(_state, trainings))
            progress.advance(1)
        training.check_losses(of_empty=1 + METRIC_WEIGHT)
    progress.stage("measuring")
    return TrainedScores(first_order, plan, schedules[0], trainings)


def _state(trainings: Sequence[Training]) -> State:
    return {f"{name}_{number}": array for number, each in enumerate(trainings) for name, array in vars(each).items()}


def _restored(state: State, number: int) -> Training | None:
    names = [f"{field.name}_{number}" for field in fields(Training)]
    return Training(*(state[name] for name in names)) if names[0] in state else None
