"""One prompt set under one ablation: runs interventions, and remembers their readouts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int

from circuiteval.circuits import Graph
from circuiteval.engine.ablations.constants import Constants, Fitter
from circuiteval.engine.ablations.methods import Ablation
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import Activations, PromptBatch
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import NotFinite, checked, readout_names
from circuiteval.prompts import PromptSet

INTERVENTIONS_AT_ONCE = 256
LOGIT_ROWS_AT_ONCE = 256

T = TypeVar("T")
Indices = Int[np.ndarray, " chosen"]  # of prompts
Readouts = dict[str, Float[np.ndarray, "prompt ..."]]  # `token_nll` is aligned from the end, with NaN before
ReadoutKey = tuple[Intervention, str]
MakeBatch = Callable[[Indices], PromptBatch]
TakeLogits = Callable[[Intervention, Indices, Float[torch.Tensor, "scored vocabulary"]], None]


@dataclass(eq=False)
class InterventionRunner:
    prompts: PromptSet
    graph: Graph
    ablation: Ablation
    reference: ReferenceRuns
    shrink: int  # how much smaller its batches are than `batch_size`

    def __post_init__(self) -> None:
        self.executor = self.reference.executor
        self.batcher = self.reference.batcher
        self.sizes = np.array([item.size for item in self.prompts.items])
        self._n_sequences = np.array([len(item.continuations) for item in self.prompts.items])
        self._lengths = np.array([len(item.tokens) for item in self.prompts.items])
        self._longest = self._lengths.max(initial=0)
        self._values: dict[ReadoutKey, np.ndarray] = {}
        self._known: dict[ReadoutKey, np.ndarray] = defaultdict(partial(np.zeros, len(self.prompts), bool))

    def run(
        self, interventions: Sequence[Intervention], readout: ReadoutLevel = ReadoutLevel.LD, on: Indices | None = None
    ) -> list[Readouts]:
        """Return the readouts of each intervention on the prompts `on` (by default all)."""
        on = np.arange(len(self.prompts)) if on is None else on
        if any(each.selection is not None and each.selection.graph != self.graph for each in interventions):
            raise ValueError("A selection from another graph would name other components.")
        asked = [intervention.simplest() for intervention in interventions]
        if ReadoutLevel.TOKENS in readout and any(intervention.kind is RunKind.RESTORED for intervention in asked):
            raise ValueError("A restored run has readouts at the scored cells only.")
        names = readout_names(readout)
        for alike, make_batch in self._groups(list(dict.fromkeys(asked))):
            if pending := [each for each in alike if not all(self._known[each, name][on].all() for name in names)]:
                self._compute(pending, make_batch, np.unique(on), readout)
        return [{name: self._values[intervention, name][on] for name in names} for intervention in asked]

    @torch.no_grad()
    def stream_logits(self, interventions: list[Intervention], on: Indices, take: TakeLogits) -> None:
        """Hand `take` each run's scored logits, a batch at a time, with the indices of that batch's prompts."""

        def work(alike: list[Intervention], make_batch: MakeBatch, part: slice) -> None:
            indices = on[part]
            batch = make_batch(indices)
            at_once = max(1, LOGIT_ROWS_AT_ONCE // len(batch.target.positions))
            for start in range(0, len(alike), at_once):
                some = alike[start : start + at_once]
                for each, read in zip(some, self.executor.run(batch, some, ReadoutLevel.RAW), strict=True):
                    take(each, indices, checked(read["logits"]))
                self.batcher.progress.advance(len(indices) * len(some))

        self.batcher.progress.expect(len(on) * len(interventions))
        for alike, make_batch in self._groups(interventions):
            self.in_batches(on, partial(work, alike, make_batch))

    def in_batches(self, on: Indices, work: Callable[[slice], T], cost: int = 1, sharing: bool = True) -> list[T]:
        """Call `work` on slices of `on`, which are `cost` times smaller than usual.

        `sharing` is whether that work holds a shared beginning only once, so that its tokens needn't count.
        """
        shared = self.reference.shared if sharing else 0
        sizes = self.sizes[on] - shared * self._n_sequences[on]
        return self.batcher.map(sizes.tolist(), work, cost * self.shrink, shared > 0)

    def batch(self, indices: Indices) -> PromptBatch:
        items = [self.prompts.items[i] for i in indices]
        reference = self.reference
        return PromptBatch(items, self.graph, partial(self.replacements, indices), reference.device, reference.shared)

    def replacements(self, indices: Indices) -> Activations:
        """Return the ablated values of these prompts, from the cache if it has them."""
        key = (self.executor.name, self.prompts.digest, self.ablation.key, self.reference.seed, self.graph)
        make = partial(self.ablation.replacements, self.reference, indices.tolist())
        return self.batcher.cache.get((*key, indices.tobytes()), make)

    def _groups(self, interventions: list[Intervention]) -> list[tuple[list[Intervention], MakeBatch]]:
        """Group the interventions that share their ablated values, each group with what makes its batches."""
        return [(interventions, self.batch)] if interventions else []

    @torch.no_grad()
    def _compute(self, alike: list[Intervention], make_batch: MakeBatch, on: Indices, readout: ReadoutLevel) -> None:
        def work(part: slice) -> None:
            indices = on[part]
            batch = make_batch(indices)
            for start in range(0, len(alike), INTERVENTIONS_AT_ONCE):
                some = alike[start : start + INTERVENTIONS_AT_ONCE]
                read = self.executor.run(batch, some, readout)
                for name in readout_names(readout):
                    # The only point at which the host waits for the device.
                    stacked = torch.stack([readouts[name] for readouts in read]).cpu().numpy()
                    if not np.isfinite(stacked).all():
                        raise NotFinite(name)
                    for intervention, values in zip(some, stacked, strict=True):
                        self._remember(intervention, name, indices, values)
            self.batcher.progress.advance(len(indices) * len(alike))

        self.batcher.progress.expect(len(on) * len(alike))
        self.in_batches(on, work)

    def _remember(self, intervention: Intervention, name: str, indices: Indices, values: np.ndarray) -> None:
        if name == "token_nll":
            position = np.arange(-self._longest, 0) + self._lengths[indices, None]
            values = np.where(position >= 0, np.take_along_axis(values, position.clip(0), axis=1), np.nan)
        key = intervention, name
        if key not in self._values:
            self._values[key] = np.full((len(self.prompts), *values.shape[1:]), np.nan)
        # The first value stands, so that every protocol of a run sees the same one.
        new = ~self._known[key][indices]
        self._values[key][indices[new]] = values[new]
        self._known[key][indices] = True


@dataclass(eq=False)
class FittedRunner(InterventionRunner):
    """Runs interventions under optimal ablation, where each has ablated values of its own."""

    fitter: Fitter

    @torch.no_grad()
    def progress_of(self, intervention: Intervention, on: Indices) -> list[Float[np.ndarray, " chosen"]]:
        """Return the KL on these prompts at a fit's start, late in it, and at its end."""

        def kl(constants: Constants, part: slice) -> np.ndarray:
            (read,) = self.executor.run(self._batch_with(constants, on[part]), [intervention], ReadoutLevel.VOCAB)
            return read["kl"].cpu().numpy().astype(float)

        fit = self.fitter.fit(intervention)
        stages = (self.fitter.start, fit.late, fit.constants)
        return [np.concatenate(self.in_batches(on, partial(kl, each))) for each in stages]

    def _groups(self, interventions: list[Intervention]) -> list[tuple[list[Intervention], MakeBatch]]:
        by_fit: dict[Intervention, list[Intervention]] = {}
        for each in interventions:
            simplest = each.simplest()
            by_fit.setdefault(EMPTY if simplest.kind is RunKind.RESTORED else simplest, []).append(each)
        self.fitter.used |= {fitted: None for fitted in by_fit if fitted != FULL}
        # Fitting batches its own work, so it comes before any batch of these prompts.
        constants = {each: self.fitter.start if each == FULL else self.fitter.fit(each).constants for each in by_fit}
        return [(alike, partial(self._batch_with, constants[fitted])) for fitted, alike in by_fit.items()]

    def _batch_with(self, constants: Constants, indices: Indices) -> PromptBatch:
        return self.fitter.batch([self.prompts.items[i] for i in indices], constants)
