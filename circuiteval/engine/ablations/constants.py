"""Optimal ablation's constants, fitted for each intervention (Li and Janson, arXiv 2409.09951).

1. Each node has one constant, which stands at every position but the first. The first keeps its own output.
2. The constants start at the nodes' means over the later positions of the fitting prompts.
3. Adam moves them together, a few fitting prompts at a time, to lower KL(full ‖ intervened) at the last token.
4. The result is their mean over the last half of the steps, since a single step can move LD by a tenth.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import Graph
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.engine.batch import Executor, NodeActivations, PromptBatch
from circuiteval.engine.batching import Batcher, padded, upload
from circuiteval.engine.intervention import FULL, Intervention
from circuiteval.engine.readout import checked, log_softmax
from circuiteval.prompts import PromptSet, TokenizedPrompt

LATE = 0.75  # of the steps: the constants are kept here too, to tell whether the fit is still falling
PARTS = 4  # of the averaged steps. Each has a mean of its own, to tell how far the figures still move

Constants = Float[Tensor, "layer 1 width"]
Forward = Callable[[PromptBatch, Intervention], Float[Tensor, "prompt vocabulary"]]  # which autograd can follow


@dataclass(frozen=True)
class Fit:
    late: Constants
    constants: Constants
    parts: list[Constants]
    losses: list[float]  # of each step's prompts, before the step


class Fitter:
    """It remembers each fit, so all prompt sets of a run are ablated with the same constants."""

    def __init__(
        self,
        prompts: PromptSet,
        ablation: OptimalAblation,
        graph: Graph,
        seed: int,
        executor: Executor,
        forward: Forward,
        batcher: Batcher,
    ) -> None:
        self.prompts, self.ablation, self.graph, self.seed = prompts, ablation, graph, seed
        self.executor, self.forward, self.batcher = executor, forward, batcher
        self.used: dict[Intervention, None] = {}  # the fits that were asked for since this was last cleared
        self._fits: dict[Intervention, Fit] = {}
        self._part: int | None = None

    def fit(self, intervention: Intervention) -> Fit:
        if intervention not in self._fits:
            self._fits[intervention] = self._descend(intervention)
        fit = self._fits[intervention]
        return fit if self._part is None else replace(fit, constants=fit.parts[self._part])

    def of_part(self, part: int) -> "Fitter":
        """The same fits, with the constants of one of their parts."""
        other = copy.copy(self)
        other._part, other.used = part, {}
        return other

    def batch(self, items: Sequence[TokenizedPrompt], constants: Constants) -> PromptBatch:
        return PromptBatch(items, self.graph, partial(self._replacements, items, constants))

    @cached_property
    @torch.no_grad()
    def start(self) -> Constants:
        sequences = [item.tokens for item in self.prompts.items]

        def summed(part: slice) -> Tensor:
            run = self.executor.outputs(sequences[part], self.graph.mlps, keep=False)
            later = [rows[1 : len(tokens)] for rows, tokens in zip(run.rows, sequences[part], strict=True)]
            counts = np.bincount(np.concatenate(later), minlength=run.values.shape[1]).astype(np.float32)
            return torch.stack([upload(counts[None], layer.device) @ layer.float() for layer in run.values])

        sums = self.batcher.map([len(tokens) for tokens in sequences], summed)
        return torch.stack(sums).sum(0) / sum(len(tokens) - 1 for tokens in sequences)

    def _replacements(self, items: Sequence[TokenizedPrompt], constants: Constants) -> NodeActivations:
        """A first token sees nothing else, so giving it its outputs of the full run is leaving it alone."""
        first, which = np.unique([item.tokens[0] for item in items], return_inverse=True)
        with torch.no_grad():
            own = self.executor.outputs([(token,) for token in first.tolist()], self.graph.mlps)
        values = torch.cat([constants.to(own.values.dtype), own.values], dim=1)
        rows = np.zeros_like(padded([item.tokens for item in items]))
        rows[:, 0] = 1 + own.rows[which, 0]
        return NodeActivations(rows, values, unchanged=rows > 0)

    def _descend(self, intervention: Intervention) -> Fit:
        constants, steps = self.start.clone().requires_grad_(), self.ablation.steps
        optimizer = torch.optim.Adam([constants], lr=self.ablation.learning_rate)
        late, losses, first = self.start, [], steps // 2
        parts = min(PARTS, steps - first)
        sums, counts = self.start.new_zeros((parts, *self.start.shape)), [0] * parts
        self.batcher.progress.expect(steps * self.ablation.batch)
        for step, items in zip(range(steps), self._batches(), strict=False):
            if step == int(LATE * steps):
                late = sums.sum(0) / sum(counts) if any(counts) else constants.detach().clone()
            work = partial(self._loss_and_gradient, intervention, constants, items)
            mean = torch.stack(self.batcher.map([len(item.tokens) for item in items], work)).sum(0) / len(items)
            losses.append(float(mean[0]))
            constants.grad = mean[1:].view_as(constants)
            optimizer.step()
            if step >= first:
                part = (step - first) * parts // (steps - first)
                sums[part] += constants.detach()
                counts[part] += 1
            self.batcher.progress.advance(self.ablation.batch)
        return Fit(late, sums.sum(0) / sum(counts), [each / n for each, n in zip(sums, counts, strict=True)], losses)

    def _batches(self) -> Iterator[list[TokenizedPrompt]]:
        """Every prompt once, in a random order, and then again. All fits see the same batches."""
        rng, items = generator(self.seed, Stream.FIT_BATCHES), self.prompts.items
        size = min(self.ablation.batch, len(items))
        while True:
            for chosen in rng.permutation(len(items))[: len(items) // size * size].reshape(-1, size):
                yield [items[i] for i in np.sort(chosen)]

    def _loss_and_gradient(
        self, intervention: Intervention, constants: Constants, items: list[TokenizedPrompt], part: slice
    ) -> Float[Tensor, " value"]:
        """The summed KL of some prompts, followed by its gradient."""
        batch = self.batch(items[part], constants)
        full = self._full_logprobs(batch)
        with torch.enable_grad():
            loss = (full.exp() * (full - log_softmax(self.forward(batch, intervention)))).sum()
            (gradient,) = torch.autograd.grad(loss, constants)
        return checked(torch.cat([loss.detach()[None], gradient.flatten()]), "gradient")

    @torch.no_grad()
    def _full_logprobs(self, batch: PromptBatch) -> Float[Tensor, "prompt vocabulary"]:
        """Cached by prompt, since each comes back in other company. The batch is run if any of them is missing."""
        whole = cache(lambda: log_softmax(self.forward(batch, FULL)))

        def of(row: int) -> Tensor:
            return self.batcher.cache.get(("fitted logprobs", batch.sequences[row]), lambda: whole()[row].clone())

        return torch.stack([of(row) for row in range(len(batch.items))])
