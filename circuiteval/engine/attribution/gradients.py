"""Attributions: the metric's gradient in each component's mask, which estimates that component's patching effect.

1. EAP takes the gradient in the full run, where every mask is 1. It is the source's change (its output in the full run
   minus its ablated value) times the gradient where that is read, summed over the positions.
2. EAP-IG averages over runs whose token embeddings lie `alpha` of the way from their ablated value to the prompt's.
   There, too, the change is that of the full run, so a mask adds `(mask - 1) * change` to what its component carries.
3. Relevance patching is EAP with other rules in the backward pass (`relevance`).
4. At a place, which is one or more named positions, an attribution is summed over its tokens alone.
5. Prompts' attributions are added up by fold, so that memory doesn't grow with the prompts.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.core import InputError
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.attribution.fast_base import Folds, Places, place_grid
from circuiteval.engine.attribution.fast_edges import FastEdgeAttribution
from circuiteval.engine.attribution.fast_nodes import FastNodeAttribution
from circuiteval.engine.attribution.relevance import relevance_hooks
from circuiteval.engine.batch import Activations, Masks, PromptBatch, UnitOutputs
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.fast.base import FastBase
from circuiteval.engine.executors.hooks import HooksExecutor, site_hooks
from circuiteval.engine.intervention import Objective
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.target import checked, log_softmax
from circuiteval.prompts import END, other_than

# Autograd through a plain executor keeps every activation, so its batches are this much smaller.
HOOKS_COST = 8
PLAIN_EDGES_COST = 32  # it also keeps two copies of every earlier source for each layer
GRADIENT_TOLERANCE = 2e-2  # how far two vectors of attributions may differ, as a share of their length

Forward = Callable[[Tensor, float], Tensor]  # from masks and an alpha to logits


@torch.no_grad()
def attribute(
    engine: Engine,
    runner: InterventionRunner,
    objective: Objective,
    on: Indices,
    folds: Folds | None = None,
    places: Places = (),
) -> Float[np.ndarray, "fold score"]:
    """Return each fold's sum of attributions, in the graph's order. By default each prompt is a fold.

    With `places` it has those of all components at the first place, then at the second, and so on.
    """
    folds = np.arange(len(on)) if folds is None else folds
    by_fold = np.argsort(folds, kind="stable")
    on = on[by_fold]
    folds = folds[by_fold]
    graph = runner.graph
    sums = np.zeros((folds.max() + 1, max(1, len(places)) * len(graph)), dtype=np.float32)
    fast = isinstance(runner.executor, FastBase) and engine.passes_check(
        f"{objective.method} attributions of {graph.universe}", partial(_fast_fault, engine, runner, objective)
    )
    attribution = _Attribution(engine, runner, objective, places)
    runner.batcher.progress.expect(len(on))

    def work(part: slice) -> None:
        scores = attribution.fast(on[part], folds[part]) if fast else attribution.plain(on[part], folds[part])
        checked(scores.abs(), "gradient")
        sums[np.unique(folds[part])] += scores.flatten(1).cpu().numpy()
        runner.batcher.progress.advance(len(on[part]))

    # The fast path reuses nothing between batches, so it takes the cache's memory and keeps its batches large.
    cost = 1 if fast else PLAIN_EDGES_COST if isinstance(graph, EdgeGraph) else HOOKS_COST
    with engine.cache.suspended() if fast else nullcontext():
        # Folds share only those cells of a beginning that the ablation leaves as they are.
        runner.in_batches(on, work, cost, sharing=fast and runner.batch(on[:1]).beginning_is_unchanged)
    return sums


@dataclass(eq=False)
class _Attribution:
    """The ways to score a batch. Each returns the sums for the folds that the batch has."""

    engine: Engine
    runner: InterventionRunner
    objective: Objective
    places: Places

    def fast(self, indices: Indices, folds: Folds) -> Float[Tensor, "fold place component"]:
        batch = self.runner.batch(indices)
        given = (self.engine, batch, self.objective, folds, self.places)
        if isinstance(batch.graph, EdgeGraph):
            return FastEdgeAttribution(*given).sums()
        return FastNodeAttribution(*given, self._embeddings(indices) if self.objective.steps else None).sums()

    def plain(self, indices: Indices, folds: Folds) -> Float[Tensor, "fold place component"]:
        batch = self.runner.batch(indices)
        plain = self.engine.plain_executor(batch.graph)
        if not self.objective.steps:
            return self._sums(batch, folds, len(batch.graph), lambda masks, alpha: plain.masked_logits(batch, masks))
        full = self.runner.executor.outputs(batch.sequences, batch.graph.sites, keep=False)
        if isinstance(plain, PlainEdgeExecutor):
            return self._sums(batch, folds, len(batch.graph), partial(plain.interpolated_logits, batch, full))
        forward = partial(_interpolated_logits, plain, batch, full, self._embeddings(indices))
        return self._sums(batch, folds, len(batch.graph), forward)

    def by_source(self, indices: Indices, folds: Folds) -> Float[Tensor, "fold place source"]:
        """Score the sources of a graph of edges, through the model's own backward pass."""
        batch = self.runner.batch(indices)
        hooks = self.engine.hooks
        full = hooks.outputs(batch.sequences, batch.graph.sites, keep=False)
        forward = partial(_interpolated_logits, hooks, batch, full, batch.replacements)
        return self._sums(batch, folds, sum(site.units for site in batch.graph.sites), forward)

    def _sums(self, batch: PromptBatch, folds: Folds, n_masks: int, forward: Forward) -> Tensor:
        """Return the metric's gradient in masks of 1, averaged over the objective's alphas."""
        objective = self.objective
        hooks = self.engine.hooks
        _ = batch.replacements  # they are made now, outside autograd
        full_logprobs = cache(torch.no_grad()(lambda: log_softmax(hooks.batch_logits(batch))))
        at = place_grid(batch, self.places)[:, : None if self.places else 1]
        masks = torch.ones(*at.shape[:2], n_masks, device=hooks.device, requires_grad=True)
        total = torch.zeros_like(masks)
        for alpha in objective.alphas:
            with torch.enable_grad(), relevance_hooks(self.engine.model) if objective.relp else nullcontext():
                gain = objective.gain(batch.target.score(forward(masks, alpha), objective.readout, full_logprobs))
                total += torch.autograd.grad(gain.sum(), masks)[0]
        in_fold = folds[batch.target.owner] == np.unique(folds)[:, None]
        weights = upload(in_fold[..., None, None] & at, hooks.device).to(total.dtype)
        return torch.einsum("fstp,stm->fpm", weights, total) / len(objective.alphas)

    def _embeddings(self, indices: Indices) -> Activations:
        """Return the ablated token embeddings, which no graph of nodes has."""
        return self.runner.ablation.replacements(self._embedding_reference, indices.tolist())

    @cached_property
    def _embedding_reference(self) -> ReferenceRuns:
        hooks = self.engine.hooks
        try:
            return replace(self.runner.reference, executor=hooks, zero=hooks.zeros((EMBEDDING,)))
        except InputError:
            problem = "This model's token embeddings can't be set through hooks."
            raise InputError(f"{problem} Use protocol.method=eap.") from None


def _interpolated_logits(
    hooks: HooksExecutor, batch: PromptBatch, full: Activations, embeddings: Activations, masks: Masks, alpha: float
) -> Tensor:
    """Return the logits of one step of EAP-IG, with a mask for each unit of the graph's sites."""
    start = embeddings.of(EMBEDDING)[:, :, 0]

    def move(site: Site, output: UnitOutputs, mask: Tensor) -> Tensor:
        return output + ((mask - 1) * (full.of(site) - batch.replacements.of(site))).to(output.dtype)

    interpolate = (EMBEDDING.hook, lambda embedded, hook: start.lerp(embedded, alpha))
    return hooks.batch_logits(batch, [interpolate, *site_hooks(batch, masks, move)])


def _fast_fault(engine: Engine, runner: InterventionRunner, objective: Objective) -> str | None:
    """Say how far the fast attributions are off on the check's prompts, if it is more than rounding explains.

    The edges out of a source must add up to that source's attribution. Autograd through the plain edge executor would
    test each edge, but on a large model it needs more memory than the run.
    """
    graph = runner.graph
    check = engine.check_runner(graph, runner.executor)
    brief = Objective(steps=objective.steps and 2, relp=objective.relp)
    attribution = _Attribution(engine, check, brief, [(END,), (other_than([END]),)])
    on = np.arange(len(check.prompts))
    fast = attribution.fast(on, 0 * on)[0].cpu().numpy()
    if isinstance(graph, EdgeGraph):
        fast = np.stack([graph.matrix(edges).sum(axis=0) for edges in fast])
        plain = attribution.by_source(on, 0 * on)[0].cpu().numpy()
    else:
        plain = attribution.plain(on, 0 * on)[0].cpu().numpy()
    return gradient_fault(fast, plain)


def gradient_fault(fast: np.ndarray, plain: np.ndarray) -> str | None:
    """Say how far two paths' gradients differ, if it is more than rounding explains."""
    checked(torch.from_numpy(np.abs(plain)), "gradient")
    error = np.linalg.norm(fast - plain)
    size = np.linalg.norm(plain)
    return None if error <= GRADIENT_TOLERANCE * size else f"{error:.3g} in scores of {size:.3g}"
