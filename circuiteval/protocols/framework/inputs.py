"""What a run is about: the model, the circuit, the prompts and the ablation. Nothing here needs the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Graph, PlacedCircuit, Selection
from circuiteval.core import Schema
from circuiteval.core.limits import HIGHEST_CAP, MOST_RUNS
from circuiteval.engine.ablations.methods import Ablation
from circuiteval.models import ModelInfo, Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import ANY_LENGTHS, MIN_GROUP, PromptSet, Scoring
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.tokenizing.answers import answer_labels
from circuiteval.stats import Sample


class BaselineSettings(Schema):
    sets: int = Field(ge=0, le=MOST_RUNS)
    prompts: int = Field(ge=MIN_GROUP, le=HIGHEST_CAP)
    match: Literal["uniform", "layer"]


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """The checked inputs of a run. The circuit or the prompts are empty where no protocol needs them."""

    model_info: ModelInfo
    seed: int
    baseline: BaselineSettings
    ablation: Ablation
    circuit: PlacedCircuit  # its name, roles and ranking
    selection: Selection  # its components
    prompts: PromptSet = field(default_factory=lambda: PromptSet(()))
    scoring: Scoring = ANY_LENGTHS.scoring  # of answers of several tokens
    task: Task | None = None  # the templates behind the prompts, where they were drawn from some
    task_name: str | None = None  # the built-in task that the claim is about, where that is known
    fitted_on: PromptSet = field(default_factory=lambda: PromptSet(()))  # where the ablation's values are fitted

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model_info.tokenizer

    @property
    def graph(self) -> Graph:
        return self.selection.graph

    @property
    def sample(self) -> Sample:
        return self.prompts.sample

    @cached_property
    def subset(self) -> np.ndarray:
        """The indices of the prompts on which the random sets run, where each set costs a forward pass."""
        return self.prompts.stratified(self.baseline.prompts, self.seed)

    @property
    def nothing(self) -> Selection:
        """The empty circuit, which is the control of every gate."""
        return self.graph.select([])

    @cached_property
    def match(self) -> str:
        """How the random sets are drawn: as the settings say, if the circuit's layers allow it."""
        return self.selection.possible_match(self.seed, self.baseline.match)

    def prompt_table(
        self, columns: Mapping[str, np.ndarray], prompts: PromptSet | None = None, on: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Return a table of per-prompt values beside their prompts, in the order of the file's rows."""
        every = (prompts or self.prompts).items
        items = every if on is None else [every[i] for i in on]
        described = {
            "row": [item.prompt.row for item in items],
            "prompt": [item.prompt.text + token_label(self.tokenizer, *item.shared) for item in items],
            "answer": ["|".join(answer_labels(self.tokenizer, item, item.answers)) for item in items],
            "wrong": ["|".join(answer_labels(self.tokenizer, item, item.wrongs)) for item in items],
            "template": [item.prompt.template for item in items],
        }
        return pd.DataFrame({**described, **columns}).sort_values("row", kind="stable", ignore_index=True)

    def component_table(self, graph: Graph, members: Sequence[int] | None = None) -> pd.DataFrame:
        """Return a row for each component, which says whether it is in the circuit, and in which role."""
        members = range(len(graph)) if members is None else members
        table = pd.DataFrame(graph.layout(members))
        roles = np.full(len(table), "", dtype=object)
        for role, names in self.circuit.members_by_role.items():
            covered = graph.covered_by(names)[members]
            roles[covered] = [f"{earlier}, {role}" if earlier else role for earlier in roles[covered]]
        return table.assign(in_circuit=table[graph.noun].isin(self.selection.members.keys()), role=roles)

    def member_table(self, members: Sequence[int]) -> pd.DataFrame:
        """Return a row for each of these members of the circuit, with its role."""
        return self.component_table(self.graph, members).drop(columns="in_circuit")
