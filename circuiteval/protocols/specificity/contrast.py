"""A set's damage to its own task minus that to another, and the runs behind it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from circuiteval.circuits import Graph, Selection
from circuiteval.core import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.intervention import EMPTY, FULL, Intervention
from circuiteval.prompts import PromptSet
from circuiteval.protocols import RunContext, RunKind
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, damage, gap_sign
from circuiteval.results.judge import baseline_of, judge
from circuiteval.results.metric import Controls, Metric, Threshold
from circuiteval.stats import Resample, Sample, observed
from circuiteval.stats.bootstrap import Interval, around, interval_of_least, percentiles, resampled
from circuiteval.stats.jackknife import across_families, left_out

if TYPE_CHECKING:
    from circuiteval.engine.intervention_runner import InterventionRunner

KEEPS_ANSWER = "LD isn't clearly lower on the counterfactuals. Specificity needs some that change the answer."


@dataclass(eq=False)
class Side:
    """A circuit and its task. Any circuit of the same model can be run on that task."""

    name: str
    context: RunContext
    subset_size: int
    _runners: dict[Graph, "InterventionRunner"] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.context.task_name or self.name

    def runner(self, graph: Graph) -> "InterventionRunner":
        if graph not in self._runners:
            self._runners[graph] = self.context.runner_for(graph=graph)
        return self._runners[graph]

    @cached_property
    def ends(self) -> Runs:
        """The two ends of the scale of damage: the model on the prompts, and on their counterfactuals."""
        items = self.context.prompts.items
        twins = [replace(item, tokens=item.counterfactual or (), counterfactual=item.tokens) for item in items]
        swapped = PromptSet(twins)
        (read,) = self.context.runner_for(swapped).run([FULL])
        place = {id(twin): i for i, twin in enumerate(swapped.items)}  # A set sorts its prompts.
        (full,) = self.runner(self.context.graph).run([FULL])
        return Runs(full, {"ld": read["ld"][[place[id(twin)] for twin in twins]]}, {})

    @cached_property
    def no_scale(self) -> str | None:
        """Why damage to its task would mean nothing, if it would."""
        sample = self.context.sample
        if reason := cannot_do_task(self.ends.full["ld"], sample, self.context.seed):
            return reason
        if gap_sign(self.ends, sample, self.context.seed) <= 0:
            return KEEPS_ANSWER
        return None

    @cached_property
    def subset(self) -> np.ndarray:
        """The prompts on which random sets run."""
        return self.context.prompts.stratified(self.subset_size, self.context.seed)

    @cached_property
    def random_sets(self) -> list[Selection]:
        return self.context.random_sets()

    def with_fewer(self, n: int) -> "Side":
        """Return the same circuit and task, with `n` prompts at most."""
        prompts = self.context.prompts
        if n >= len(prompts):
            return self
        context = replace(self.context, prompts=prompts.only(prompts.stratified(n, self.context.seed)))
        return Side(self.name, context, self.subset_size)

    def has(self, position: str) -> bool:
        """Tell whether the task has a position. For an `OTHER(...)`, some prompt must have each of its names."""
        try:
            self.context.prompts.require([position])
        except InputError:
            return False
        return True

    def knockouts(self, sets: Sequence[Selection], on: np.ndarray | None = None) -> list[Runs]:
        """Knock each set out on this task. In these runs, `empty` is the model on the counterfactuals."""
        ends = self.ends if on is None else self.ends.only(on)
        read = self.runner(sets[0].graph).run([Intervention(RunKind.KNOCKOUT, each) for each in sets], on=on)
        return [replace(ends, by_kind={RunKind.KNOCKOUT: each}) for each in read]


@dataclass(eq=False)
class Contrast:
    """One circuit's unshared members, knocked out on its own task and on the other circuit's."""

    own: Side
    other: Side

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.own, self.other

    @cached_property
    def dropped_positions(self) -> set[str]:
        """The circuit's positions that either task lacks."""
        names = self.own.context.selection.position_names
        return {name for name in names if not all(side.has(name) for side in self.sides)}

    @cached_property
    def circuit(self) -> Selection:
        """The whole circuit, at the positions that both tasks have."""
        return self.own.context.selection.everywhere_for(self.dropped_positions)

    @cached_property
    def unshared(self) -> Selection:
        return self._unshared_of(self.circuit)

    @cached_property
    def sample(self) -> Sample:
        """Both tasks' prompts. Each task is a stratum, and so is resampled on its own."""
        return Sample.joined([side.context.sample for side in self.sides])

    @cached_property
    def runs(self) -> list[Runs]:
        return [side.knockouts([self.unshared])[0] for side in self.sides]

    def statistic(self, resample: Resample) -> np.ndarray:
        here, there = np.split(resample.counts, [len(self.own.context.prompts)], axis=1)
        return damage(self.runs[0], Resample(here)) - damage(self.runs[1], Resample(there))

    @cached_property
    def value(self) -> float:
        return observed(self.statistic, len(self.sample))

    @property
    def damages(self) -> list[float]:
        """The unshared members' damage to their own task, and to the other."""
        return [_damage_in(each) for each in self.runs]

    @cached_property
    def resampled(self) -> np.ndarray:
        return resampled(self.statistic, self.sample, generator(self.own.context.seed, Stream.BOOTSTRAP))

    def over_prompts(self, tail: float) -> Interval | None:
        return percentiles(self.resampled, tail)

    def across_templates(self, tail: float) -> Interval | None:
        pairs = zip(self.runs, self.sides, strict=True)
        by_task = [left_out(partial(damage, runs), side.context.sample) for runs, side in pairs]
        return across_families(self.value, *by_task, tail=tail)

    def on_subsets(self, circuits: Sequence[Selection]) -> np.ndarray:
        """Return the contrast that each of these circuits has in the place of its own, on the tasks' subsets."""
        sets = list(map(self._unshared_of, circuits))
        here, there = ([_damage_in(each) for each in side.knockouts(sets, side.subset)] for side in self.sides)
        return np.subtract(here, there)

    def _unshared_of(self, circuit: Selection) -> Selection:
        return circuit.everywhere_for(self.dropped_positions).lacked_by(self.other.context.selection)


def run_together(contrasts: Sequence[Contrast]) -> None:
    """Run all that the contrasts and their matrix read in one pass over each task, so that they share its work."""
    wanted: dict[InterventionRunner, list[Intervention]] = defaultdict(lambda: [FULL, EMPTY])
    for each in contrasts:
        for side in each.sides:
            wanted[side.runner(each.circuit.graph)] += [
                Intervention(RunKind.CIRCUIT, each.circuit),
                Intervention(RunKind.KNOCKOUT, each.circuit),
                Intervention(RunKind.KNOCKOUT, each.unshared),
            ]
    for runner, interventions in wanted.items():
        runner.run(interventions)


def least_of(contrasts: Sequence[Contrast], metric_id: str, threshold: Threshold | None) -> Metric:
    """Return the least of one circuit's contrasts. Each random set takes its place, and gets its own least."""
    least = min(contrasts, key=lambda each: each.value)
    context = least.own.context
    sets = [context.selection, *least.own.random_sets]
    own, *random = np.min([each.on_subsets(sets) for each in contrasts], axis=0)
    baseline = baseline_of(random, own, threshold, sum(len(side.subset) for side in least.sides), context.match)
    ci = around(least.value, interval_of_least([each.over_prompts for each in contrasts]))
    raw = Metric(
        metric_id,
        least.value,
        ci=ci,
        ci_method="bootstrap" if ci else None,
        ci_templates=interval_of_least([each.across_templates for each in contrasts]),
        n=len(least.sample),
        baselines=(baseline,) if baseline else (),
        controls=Controls(empty=0.0),
    )
    return judge(raw, threshold)


def _damage_in(runs: Runs) -> float:
    return observed(partial(damage, runs), len(runs.full["ld"]))
