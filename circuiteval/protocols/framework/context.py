"""What a protocol is given: the run's inputs, the engine, and the runs that all protocols share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from circuiteval.circuits import Graph, Selection
from circuiteval.circuits.graph import Tenths
from circuiteval.core import Schema
from circuiteval.engine import analyses
from circuiteval.engine.ablations.methods import Ablation, OptimalAblation
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.prompts import PromptSet
from circuiteval.protocols.framework.checkpoint import Checkpoint
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.protocols.framework.inputs import RunInputs
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, gap_sign
from circuiteval.results.metric import NO_SCALE

if TYPE_CHECKING:
    from circuiteval.engine.ablations.constants import Fitter
    from circuiteval.engine.engine import Engine
    from circuiteval.engine.intervention_runner import InterventionRunner
    from circuiteval.engine.own_scores import ScoreRunner

CHEAP_SETS = 5  # where a random set is nearly free, this many times as many are drawn


@dataclass(frozen=True, kw_only=True)
class RunContext(RunInputs):
    """A run's inputs with the means to run them.

    `dataclasses.replace` gives a context with other inputs, which shares the engine, `done` and `fitters`.
    """

    load_engine: Callable[[], "Engine"]  # loads the weights on its first call, and returns the same engine afterwards
    reads: Mapping[RunKind, ReadoutLevel] = field(default_factory=dict)  # of all the run's protocols together
    planned: Mapping[str, Schema] = field(default_factory=dict)  # the settings of all the run's protocols, by name
    checkpoint: Checkpoint = field(default_factory=Checkpoint)  # of the protocol that is running
    # These two grow as the run goes on.
    done: dict[str, Findings] = field(default_factory=dict)  # of the protocols that have finished
    fitters: dict[Graph, "Fitter"] = field(default_factory=dict)

    @cached_property
    def engine(self) -> "Engine":
        """The engine. The weights load when it is first asked for."""
        return self.load_engine()

    @cached_property
    def runner(self) -> "InterventionRunner":
        """The runner of this context's prompts, ablation and graph, which remembers every run."""
        return self._new_runner(self.prompts, self.ablation, self.graph)

    def with_selection(self, selection: Selection) -> "RunContext":
        """Return the context for another selection from the same graph. It shares the runner, and so its runs."""
        context = replace(self, selection=selection)
        if "runner" in vars(self):
            vars(context)["runner"] = self.runner
        return context

    def runner_for(
        self, prompts: PromptSet | None = None, ablation: Ablation | None = None, graph: Graph | None = None
    ) -> "InterventionRunner":
        """Return a runner for other prompts, another ablation or another graph, or `runner` if they are the same."""
        prompts = self.prompts if prompts is None else prompts
        ablation = ablation or self.ablation
        graph = graph or self.graph
        if (prompts, ablation.key, graph) == (self.prompts, self.ablation.key, self.graph):
            return self.runner
        return self._new_runner(prompts, ablation, graph)

    def _new_runner(self, prompts: PromptSet, ablation: Ablation, graph: Graph) -> "InterventionRunner":
        if not isinstance(ablation, OptimalAblation):
            return self.engine.runner(prompts, ablation, graph, self.seed)
        if graph not in self.fitters:
            self.fitters[graph] = self.engine.fitter(self.fitted_on, ablation, graph, self.seed)
        return self.engine.fitted_runner(prompts, self.fitters[graph])

    @cached_property
    def tenths(self) -> Tenths | None:
        """The activity by which the circuit's random sets are matched, if they are. It costs one run of the prompts."""
        places = self.graph.activity_places(self.selection)
        return analyses.activity.tenths_of(self.runner, places) if places else None

    def random_sets(self, cheap: bool = False, match: str | None = None) -> list[Selection]:
        """Draw the random sets that the circuit is compared with, and more of them where each is `cheap` to run."""
        return self.draw_sets(self.baseline.sets * (CHEAP_SETS if cheap else 1), match)

    def draw_sets(self, count: int, match: str | None = None) -> list[Selection]:
        """Draw `count` random sets that differ from each other and from the circuit, or as many as there are."""
        return self.selection.others_like(count, self.seed, match or self.match, self.tenths) if count else []

    def runs(
        self,
        sets: Sequence[Selection],
        *kinds: RunKind,
        runner: "InterventionRunner | ScoreRunner | None" = None,
        on: np.ndarray | None = None,
    ) -> list[Runs]:
        """Run each set in these ways. The context's own runner reads all that `reads` names, and another only LD."""
        reads = self.reads if runner is None else {}
        runner = runner or self.runner
        ends = ReadoutLevel.LD
        for readout in reads.values():
            ends |= readout
        (full,) = runner.run([FULL], ends, on)
        (empty,) = runner.run([EMPTY], ends & ReadoutLevel.VOCAB, on)
        read = {
            kind: runner.run([Intervention(kind, each) for each in sets], reads.get(kind, ReadoutLevel.LD), on)
            for kind in kinds
        }
        return [Runs(full, empty, {kind: read[kind][i] for kind in kinds}) for i in range(len(sets))]

    def compare(self, *kinds: RunKind, runner: "ScoreRunner | None" = None) -> Comparison[Runs]:
        """Run the circuit and the empty circuit on all prompts, and the random sets on the subset."""
        own, empty = self.runs([self.selection, self.nothing], *kinds, runner=runner)
        fewer, *random = self.runs([self.selection, *self.random_sets()], *kinds, runner=runner, on=self.subset)
        return Comparison(own, self.sample, random, (fewer, len(self.subset)), empty, match=self.match)

    @cached_property
    def undefined_reason(self) -> str | None:
        """Why ratios to the full model's LD are undefined here, if they are."""
        return cannot_do_task(self.runs([self.selection])[0].full["ld"], self.sample, self.seed)

    @cached_property
    def no_scale(self) -> str | None:
        """Why there is no scale from the empty run to the full one, on which faithfulness and damage are read."""
        if self.undefined_reason:
            return self.undefined_reason
        (runs,) = self.runs([self.selection])
        removes_answer = gap_sign(runs, self.sample, self.seed) > 0 and not self.ablation.keeps_answer(self.prompts)
        return None if removes_answer else NO_SCALE

    def of_heads(self) -> "RunContext":
        """Return the context for a protocol that reads heads: a circuit of edges or neurons becomes its heads."""
        heads = self.graph.as_heads(self.selection)
        return self if heads is self.selection else replace(self, selection=heads)
