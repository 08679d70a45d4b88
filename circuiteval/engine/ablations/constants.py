"""Optimal ablation's constants, fitted for each intervention (Li and Janson, arXiv 2409.09951).

1. Each unit has one constant, which stands at every position but the first. The first keeps its own output.
2. The constants start at the units' means over the later positions of the fitting prompts.
3. Adam moves them together, a few fitting prompts at a time, to lower KL(full ‖ intervened) along the answer.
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
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import Activations, BySite, PromptBatch
from circuiteval.engine.batching import padded, upload
from circuiteval.engine.intervention import FULL, Intervention
from circuiteval.engine.target import checked, log_softmax
from circuiteval.prompts import PromptSet, TokenizedPrompt

LATE = 0.75  # of the steps: the constants are kept here too, to tell whether the fit is still falling
PARTS = 4  # of the averaged steps. Each has a mean of its own, to tell how far the figures still move

Constants = Float[Tensor, " width"]  # of all the graph's sites, end to end
Forward = Callable[[PromptBatch, Intervention], Float[Tensor, "scored vocabulary"]]  # which autograd can follow


@dataclass(frozen=True)
class Fit:
    late: Constants
    constants: Constants
    parts: list[Constants]
    losses: list[float]  # of each step's prompts, before the step


@dataclass(eq=False)
class Fitter:
    """Fits constants and remembers them, so that all prompt sets of a run are ablated with the same ones."""

    prompts: PromptSet
    ablation: OptimalAblation
    graph: Graph
    reference: ReferenceRuns
    forward: Forward

    def __post_init__(self) -> None:
        self.batcher = self.reference.batcher
        self.used: dict[Intervention, None] = {}  # the fits that were asked for since this was last cleared
        self._fits: dict[Intervention, Fit] = {}
        self._part: int | None = None

    def fit(self, intervention: Intervention) -> Fit:
        if intervention not in self._fits:
            self._fits[intervention] = self._descend(intervention)
        fit = self._fits[intervention]
        return fit if self._part is None else replace(fit, constants=fit.parts[self._part])

    def of_part(self, part: int) -> "Fitter":
        """Return a fitter that shares these fits, and gives the constants of one of their parts."""
        other = copy.copy(self)
        other._part = part
        other.used = {}
        return other

    def batch(self, items: Sequence[TokenizedPrompt], constants: Constants) -> PromptBatch:
        return PromptBatch(items, self.graph, partial(self._replacements, items, constants), self.reference.device)

    def by_site(self, constants: Constants) -> BySite:
        """Split the constants into one row for each site."""
        zero = self.reference.zero
        return dict(zip(zero, constants[None].split([row.shape[1] for row in zero.values()], dim=1), strict=True))

    @cached_property
    @torch.no_grad()
    def start(self) -> Constants:
        """The constants before any step."""
        sequences = [item.tokens for item in self.prompts.items]
        total = torch.zeros(sum(row.shape[1] for row in self.reference.zero.values()), device=self.reference.device)

        def add(part: slice) -> None:
            run = self.reference.executor.outputs(sequences[part], self.graph.sites, keep=False)
            later = [rows[1 : len(tokens)] for rows, tokens in zip(run.rows, sequences[part], strict=True)]
            values = [run.values[site] for site in self.graph.sites]
            counts = np.bincount(np.concatenate(later), minlength=len(values[0])).astype(np.float32)
            weights = upload(counts[None], self.reference.device)
            total.add_(torch.cat([weights @ each.float() for each in values], dim=1)[0])

        self.batcher.map([len(tokens) for tokens in sequences], add, self.reference.shrink)
        return total / sum(len(tokens) - 1 for tokens in sequences)

    def _replacements(self, items: Sequence[TokenizedPrompt], constants: Constants) -> Activations:
        """Return the constants as ablated values. A first token gets its own outputs, which leaves it unablated."""
        sequences = [tokens for item in items for tokens in item.sequences]
        first, which = np.unique([tokens[0] for tokens in sequences], return_inverse=True)
        with torch.no_grad():
            own = self.reference.executor.outputs([(token,) for token in first.tolist()], self.graph.sites)
        values = {
            site: torch.cat([constant.to(own.values[site].dtype), own.values[site]])
            for site, constant in self.by_site(constants).items()
        }
        rows = np.zeros_like(padded(sequences))
        rows[:, 0] = 1 + own.rows[which, 0]
        return Activations(rows, values, unchanged=rows > 0)

    def _descend(self, intervention: Intervention) -> Fit:
        constants = self.start.clone().requires_grad_()
        steps = self.ablation.steps
        optimizer = torch.optim.Adam([constants], lr=self.ablation.learning_rate)
        late = self.start
        losses = []
        first = steps // 2  # of the steps that are averaged
        parts = min(PARTS, steps - first)
        sums = self.start.new_zeros((parts, *self.start.shape))
        counts = [0] * parts
        self.batcher.progress.expect(steps * self.ablation.batch)
        for step, items in zip(range(steps), self._batches(), strict=False):
            if step == int(LATE * steps):
                late = sums.sum(0) / sum(counts) if any(counts) else constants.detach().clone()
            work = partial(self._loss_and_gradient, intervention, constants, items)
            mean = torch.stack(self.batcher.map([item.size for item in items], work)).sum(0) / len(items)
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
        """Yield every prompt once, in a random order, and then again. All fits see the same batches."""
        rng = generator(self.reference.seed, Stream.FIT_BATCHES)
        items = self.prompts.items
        size = min(self.ablation.batch, len(items))
        while True:
            for chosen in rng.permutation(len(items))[: len(items) // size * size].reshape(-1, size):
                yield [items[i] for i in np.sort(chosen)]

    def _loss_and_gradient(
        self, intervention: Intervention, constants: Constants, items: list[TokenizedPrompt], part: slice
    ) -> Float[Tensor, " value"]:
        """Return the summed KL of some prompts, followed by its gradient."""
        batch = self.batch(items[part], constants)
        full = self._full_logprobs(batch)
        with torch.enable_grad():
            loss = batch.target.kl(full, log_softmax(self.forward(batch, intervention))).sum()
            (gradient,) = torch.autograd.grad(loss, constants)
        return checked(torch.cat([loss.detach()[None], gradient.flatten()]), "gradient")

    @torch.no_grad()
    def _full_logprobs(self, batch: PromptBatch) -> Float[Tensor, "scored vocabulary"]:
        """Return the full model's log-probabilities, cached per cell because batches are reshuffled."""
        whole = cache(lambda: log_softmax(self.forward(batch, FULL)))

        def of(row: int, key: object) -> Tensor:
            return self.batcher.cache.get(("fitted logprobs", key), lambda: whole()[row].clone())

        return torch.stack([of(row, key) for row, key in enumerate(batch.target.key)])
