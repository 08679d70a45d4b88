"""One prompt in the full model, in a circuit alone and in its knockout, ablated with its own counterfactual."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from circuiteval.circuits import Selection
from circuiteval.engine.ablations.methods import CounterfactualAblation
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import checked, log_softmax
from circuiteval.prompts import PromptSet, TokenizedPrompt


class Outcome(NamedTuple):
    ld: float
    tokens: list[int]  # the likeliest after the prompt
    probabilities: list[float]


class _OwnCounterfactual(CounterfactualAblation):
    """It takes a set of one prompt, from which nothing is to be estimated."""

    def reference(self, prompts: PromptSet) -> str:
        return "counterfactuals"


@torch.no_grad()
def run_one(engine: Engine, selection: Selection, item: TokenizedPrompt, top: int) -> Mapping[str, Outcome]:
    """Return the outcome of the runs `full`, `circuit` and `knockout`."""
    interventions = {
        "full": FULL,
        "circuit": Intervention(RunKind.CIRCUIT, selection).simplest(),
        "knockout": Intervention(RunKind.KNOCKOUT, selection).simplest(),
    }
    runner = engine.runner(PromptSet([item]), _OwnCounterfactual(name="counterfactual"), selection.graph, seed=0)
    batch = runner.batch(runner.prompts.stratified(1, seed=0))
    outcomes = {}
    reads = runner.executor.run(batch, list(interventions.values()), ReadoutLevel.RAW)
    for name, read in zip(interventions, reads, strict=True):
        logprobs = checked(log_softmax(read["logits"]))[batch.target.cells[0][()]]
        best = logprobs.topk(min(top, len(logprobs)))
        outcomes[name] = Outcome(float(read["ld"]), best.indices.tolist(), best.values.exp().tolist())
    return outcomes
