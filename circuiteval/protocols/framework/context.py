"""What a protocol is given: the inputs, the engine, and the runs that all protocols share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import EDGES, Circuit, Graph, NodeGraph, Selection
from circuiteval.core import Schema
from circuiteval.core.limits import HIGHEST_CAP, MOST_RUNS
from circuiteval.engine.ablations.methods import Ablation, OptimalAblation
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.models import ModelInfo, Tokenizer
from circuiteval.models.token_labels import answer_label, token_label
from circuiteval.prompts import MIN_GROUP, PromptSet, TokenizedPrompt, Tokens
from circuiteval.prompts.templates.task import Task
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, gap_sign
from circuiteval.results.metric import NO_SCALE
from circuiteval.stats import Sample

if TYPE_CHECKING:
    from circuiteval.engine.ablations.constants import Fitter
    from circuiteval.engine.engine import Engine
    from circuiteval.engine.intervention_runner import InterventionRunner
    from circuiteval.engine.own_scores import ScoreRunner

CHEAP_SETS = 5  # where a random set is nearly free, this many times as many are drawn


class BaselineSettings(Schema):
    sets: int = Field(ge=0, le=MOST_RUNS)
    prompts: int = Field(ge=MIN_GROUP, le=HIGHEST_CAP)
    match: Literal["uniform", "layer"]


@dataclass
class RunContext:
    """What a run's protocols don't need is left empty: the circuit, or the prompts."""

    model_info: ModelInfo
    load_engine: Callable[[], "Engine"]
    seed: int
    baseline: BaselineSettings
    ablation: Ablation
    circuit: Circuit  # its name, roles and ranking
    selection: Selection  # its components
    prompts: PromptSet = field(default_factory=lambda: PromptSet(()))
    task: Task | None = None  # the templates behind the prompts, where they were drawn from some
    task_name: str | None = None  # the built-in task that the claim is about, where that is known
    reads: dict[RunKind, ReadoutLevel] = field(default_factory=dict)  # of all the run's protocols together
    done: dict[str, Findings] = field(default_factory=dict)  # of the protocols that have finished
    planned: Sequence[str] = ()  # the names of all the run's protocols
    stored_overrides: Sequence[str] = ()  # where `done` was read from a folder: the set-up that made it
    fitted_on: PromptSet = field(default_factory=lambda: PromptSet(()))  # where the ablation's values are fitted
    fitters: dict[Graph, "Fitter"] = field(default_factory=dict)

    @cached_property
    def engine(self) -> "Engine":
        """The weights load when this is first asked for."""
        return self.load_engine()

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model_info.tokenizer

    @property
    def graph(self) -> Graph:
        return self.selection.graph

    @cached_property
    def runner(self) -> "InterventionRunner":
        return self._new_runner(self.prompts, self.ablation, self.graph)

    def runner_for(
        self, prompts: PromptSet | None = None, ablation: Ablation | None = None, graph: Graph | None = None
    ) -> "InterventionRunner":
        """The run's own, or one with its own reference where the prompts, the ablation or the graph are others."""
        prompts = self.prompts if prompts is None else prompts
        ablation, graph = ablation or self.ablation, graph or self.graph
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
    def subset(self) -> np.ndarray:
        """The prompts on which the circuit is compared with sets that each cost a forward pass."""
        return self.prompts.stratified(self.baseline.prompts, self.seed)

    @property
    def sample(self) -> Sample:
        return self.prompts.sample

    @property
    def nothing(self) -> Selection:
        """The empty circuit, which is the control of every gate. Its runs are the empty run and the full one."""
        return self.graph.select([])

    @property
    def match(self) -> str:
        """How the random sets are drawn: as the settings say, if the circuit's layers allow it."""
        return self.selection.possible_match(self.seed, self.baseline.match)

    def random_sets(self, cheap: bool = False, match: str | None = None) -> list[Selection]:
        count = self.baseline.sets * (CHEAP_SETS if cheap else 1)
        return self.selection.rivals(count, self.seed, match or self.match) if count else []

    def runs(
        self,
        sets: Sequence[Selection],
        *kinds: RunKind,
        runner: "InterventionRunner | ScoreRunner | None" = None,
        on: np.ndarray | None = None,
    ) -> list[Runs]:
        """Each set's runs of these kinds. On the run's own runner they hold all that `reads` names; elsewhere LD."""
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
        """The circuit's runs on all prompts, and the random sets' on the subset."""
        own, empty = self.runs([self.selection, self.nothing], *kinds, runner=runner)
        fewer, *random = self.runs([self.selection, *self.random_sets()], *kinds, runner=runner, on=self.subset)
        return Comparison(own, self.sample, random, (fewer, len(self.subset)), empty, match=self.match)

    @cached_property
    def blocked(self) -> str | None:
        """Why ratios to the full model's LD are undefined here, if they are."""
        return cannot_do_task(self.runs([self.selection])[0].full["ld"], self.sample, self.seed)

    @cached_property
    def no_scale(self) -> str | None:
        """Why there is no scale from the empty run to the full one, on which faithfulness and damage are read."""
        if self.blocked:
            return self.blocked
        (runs,) = self.runs([self.selection])
        removes_answer = gap_sign(runs, self.sample, self.seed) > 0 and not self.ablation.keeps_answer(self.prompts)
        return None if removes_answer else NO_SCALE

    def prompt_table(
        self, columns: Mapping[str, np.ndarray], prompts: PromptSet | None = None, on: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Per-prompt values beside their prompts, in the order of the file's rows."""
        every = (prompts or self.prompts).items
        items = every if on is None else [every[i] for i in on]

        def scored(item: TokenizedPrompt, tokens: Tokens) -> str:
            answers = (*item.prompt.answer, *item.prompt.wrong)
            return "|".join(answer_label(self.tokenizer, token, item.shared, answers) for token in tokens)

        described = {
            "row": [item.prompt.row for item in items],
            "prompt": [item.prompt.text + token_label(self.tokenizer, *item.shared) for item in items],
            "answer": [scored(item, item.answer) for item in items],
            "wrong": [scored(item, item.wrong) for item in items],
            "template": [item.prompt.template for item in items],
        }
        return pd.DataFrame({**described, **columns}).sort_values("row", kind="stable", ignore_index=True)

    def component_table(self, graph: Graph, members: Sequence[int] | None = None) -> pd.DataFrame:
        """A row for each of a graph's components, which says whether it is the circuit's, and in which role.

        An edge has the role of its source.
        """
        table = pd.DataFrame(graph.layout(range(len(graph)) if members is None else members))
        roles = self.circuit.members_by_role.items()
        nodes = table["source" if graph.level == EDGES else "node"]
        role_of = {node: ", ".join(role for role, names in roles if node in names) for node in set(nodes)}
        return table.assign(in_circuit=table[graph.noun].isin(self.selection.members.keys()), role=nodes.map(role_of))

    def member_table(self, members: Sequence[int]) -> pd.DataFrame:
        """The same for some of the circuit's members."""
        return self.component_table(self.graph, members).drop(columns="in_circuit")

    def of_heads(self) -> "RunContext":
        """For a protocol that reads heads. An edge circuit becomes the heads on its edges, beside random heads."""
        if self.graph.level != EDGES:
            return self
        heads = NodeGraph("heads", self.graph.n_layers, self.graph.n_heads).masked(self.graph.heads_in(self.selection))
        return replace(self, selection=heads, load_engine=lambda: self.engine)
