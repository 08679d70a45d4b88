"""Runs interventions under optimal ablation, where each has ablated values of its own."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.engine.ablations.constants import Constants, Fitter
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import Indices, InterventionRunner, Readouts, TakeLogits
from circuiteval.prompts import PromptSet


class FittedRunner(InterventionRunner):
    def __init__(self, prompts: PromptSet, fitter: Fitter, reference: ReferenceRuns, shrink: int) -> None:
        super().__init__(prompts, fitter.graph, fitter.ablation, reference, shrink)
        self.fitter = fitter

    def run(
        self, interventions: Sequence[Intervention], readout: ReadoutLevel = ReadoutLevel.LD, on: Indices | None = None
    ) -> list[Readouts]:
        self._use(interventions)
        return super().run(interventions, readout, on)

    def stream_logits(self, interventions: list[Intervention], on: Indices, take: TakeLogits) -> None:
        self._use(interventions)
        super().stream_logits(interventions, on, take)

    def progress_of(self, intervention: Intervention, on: Indices) -> list[Float[np.ndarray, " chosen"]]:
        """Return the KL on these prompts at a fit's start, late in it, and at its end."""
        fit = self.fitter.fit(intervention)
        return [self._kl(intervention, constants, on) for constants in (self.fitter.start, fit.late, fit.constants)]

    def _use(self, interventions: Sequence[Intervention]) -> None:
        """Record which fits these interventions need."""
        self.fitter.used |= dict.fromkeys(fitted for each in interventions if (fitted := _fitted_for(each)) != FULL)

    @torch.no_grad()
    def _kl(self, intervention: Intervention, constants: Constants, on: Indices) -> Float[np.ndarray, " chosen"]:
        def work(part: slice) -> np.ndarray:
            batch = self.fitter.batch([self.prompts.items[i] for i in on[part]], constants)
            return self.executor.run(batch, [intervention], ReadoutLevel.VOCAB)[0]["kl"].cpu().numpy()

        return np.concatenate(self.batcher.map(self.lengths[on].tolist(), work, self.shrink)).astype(float)

    def _alike(self, interventions: list[Intervention]) -> list[list[Intervention]]:
        groups: dict[Intervention, list[Intervention]] = {}
        for each in interventions:
            groups.setdefault(_fitted_for(each), []).append(each)
        # Fitting batches its own work, so it comes before any batch of these prompts.
        for fitted in groups.keys() - {FULL}:
            self.fitter.fit(fitted)
        return list(groups.values())

    def _batch_for(self, indices: Indices, intervention: Intervention) -> PromptBatch:
        fitted = _fitted_for(intervention)
        constants = self.fitter.start if fitted == FULL else self.fitter.fit(fitted).constants
        return self.fitter.batch([self.prompts.items[i] for i in indices], constants)


def _fitted_for(intervention: Intervention) -> Intervention:
    """Return the run whose constants an intervention takes."""
    simplest = intervention.simplest()
    return EMPTY if simplest.kind is RunKind.RESTORED else simplest
