"""Attributions: the metric's gradient in each component's mask, which estimates that component's patching effect.

1. EAP takes the gradient in the full run, where every mask is 1. It is the source's change (its output in the full run
   minus its ablated value) times the gradient where that is read, summed over the positions.
2. EAP-IG averages over runs whose token embeddings lie `alpha` of the way from their ablated value to the prompt's.
   There, too, the change is that of the full run, so a mask adds `(mask - 1) * change` to what its component carries.
3. Prompts' attributions are added up by fold, so that memory doesn't grow with the prompts.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.core import InputError
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.attribution.gradients_fast import FastEdgeAttribution, Folds
from circuiteval.engine.batch import Activations, Masks, PromptBatch, UnitOutputs
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.hooks import HooksExecutor, site_hooks
from circuiteval.engine.intervention import Objective
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.target import checked, log_softmax
from circuiteval.models.model import gradient_tolerance

# Autograd through a plain executor keeps every activation, so its batches are this much smaller.
HOOKS_COST = 8
PLAIN_EDGES_COST = 32  # it also keeps two copies of every earlier source for each layer

Forward = Callable[[Tensor, float], Tensor]  # from masks and an alpha to logits


@torch.no_grad()
def attribute(
    engine: Engine, runner: InterventionRunner, objective: Objective, on: Indices, folds: Folds | None = None
) -> Float[np.ndarray, "fold component"]:
    """Return each fold's sum of attributions, in the graph's order. By default each prompt is a fold."""
    folds = np.arange(len(on)) if folds is None else folds
    by_fold = np.argsort(folds, kind="stable")
    on = on[by_fold]
    folds = folds[by_fold]
    sums = np.zeros((folds.max() + 1, len(runner.graph)), dtype=np.float32)
    fast = isinstance(runner.executor, FastEdgeExecutor) and engine.passes_check(
        "attributions", partial(_fast_fault, engine, runner)
    )
    embeddings = cache(partial(_embedding_reference, engine.hooks, runner.reference))
    runner.batcher.progress.expect(len(on))

    def plain_forward(batch: PromptBatch, indices: Indices) -> Forward:
        plain = engine.plain_executor(batch.graph)
        if not objective.steps:
            return lambda masks, alpha: plain.masked_logits(batch, masks)
        full = runner.executor.outputs(batch.sequences, batch.graph.sites, keep=False)
        if isinstance(plain, PlainEdgeExecutor):
            return partial(plain.interpolated_logits, batch, full)
        start = runner.ablation.replacements(embeddings(), indices.tolist())
        return partial(_interpolated_logits, plain, batch, full, start)

    def work(part: slice) -> None:
        batch = runner.batch(on[part])
        if fast:
            scores = FastEdgeAttribution(engine, batch, objective, folds[part]).sums()
        else:
            scores = _mean_gradient(engine.hooks, batch, objective, len(batch.graph), plain_forward(batch, on[part]))
        checked(scores.abs(), "gradient")
        for fold, values in zip(np.unique(folds[part]) if fast else folds[part], scores.cpu().numpy(), strict=True):
            sums[fold] += values
        runner.batcher.progress.advance(len(batch.items))

    # The fast path reuses nothing between batches, so it takes the cache's memory and keeps its batches large.
    cost = 1 if fast else PLAIN_EDGES_COST if isinstance(runner.graph, EdgeGraph) else HOOKS_COST
    with engine.cache.suspended() if fast else nullcontext():
        runner.batcher.map(runner.sizes[on].tolist(), work, cost * runner.shrink)
    return sums


def _embedding_reference(hooks: HooksExecutor, reference: ReferenceRuns) -> ReferenceRuns:
    """Return the same reference runs for the token embedding, which no graph of nodes ablates."""
    try:
        return replace(reference, executor=hooks, zero=hooks.zeros((EMBEDDING,)))
    except InputError:
        raise InputError("This model's token embeddings can't be set through hooks. Use protocol.method=eap.") from None


def _interpolated_logits(
    hooks: HooksExecutor, batch: PromptBatch, full: Activations, embeddings: Activations, masks: Masks, alpha: float
) -> Tensor:
    """Return the logits of one step of EAP-IG, with a mask for each unit of the graph's sites."""
    start = embeddings.of(EMBEDDING)[:, :, 0]

    def move(site: Site, output: UnitOutputs, mask: Tensor) -> Tensor:
        return output + ((mask - 1) * (full.of(site) - batch.replacements.of(site))).to(output.dtype)

    interpolate = (EMBEDDING.hook, lambda embedded, hook: start.lerp(embedded, alpha))
    return hooks.batch_logits(batch, [interpolate, *site_hooks(batch, masks, move)])


def _mean_gradient(
    hooks: HooksExecutor, batch: PromptBatch, objective: Objective, n_masks: int, forward: Forward
) -> Float[Tensor, "prompt mask"]:
    """Return the metric's gradient in masks of 1, averaged over the objective's alphas."""
    _ = batch.replacements  # they are made now, outside autograd
    full_logprobs = cache(torch.no_grad()(lambda: log_softmax(hooks.batch_logits(batch))))
    masks = torch.ones(len(batch.items), 1, n_masks, device=hooks.device, requires_grad=True)
    total = torch.zeros_like(masks)
    owner = upload(batch.target.owner, hooks.device)
    for alpha in objective.alphas:
        with torch.enable_grad():
            gain = objective.gain(batch.target.score(forward(masks[owner], alpha), objective.readout, full_logprobs))
            total += torch.autograd.grad(gain.sum(), masks)[0]
    return total[:, 0] / len(objective.alphas)


def _fast_fault(engine: Engine, runner: InterventionRunner) -> str | None:
    """Say how far the fast attributions are off on the check's prompts, if it is more than rounding explains.

    The edges out of a source must add up to that source's attribution through the model's own backward pass. Autograd
    through the plain edge executor would test each edge, but on a large model it needs more memory than the run.
    """
    graph = runner.graph
    assert isinstance(graph, EdgeGraph)
    objective = Objective(steps=2)
    check = engine.check_runner(graph, runner.executor)
    on = np.arange(len(check.prompts))
    batch = check.batch(on)
    (edges,) = FastEdgeAttribution(engine, batch, objective, 0 * on).sums().cpu().numpy()
    full = engine.hooks.outputs(batch.sequences, graph.sites, keep=False)
    forward = partial(_interpolated_logits, engine.hooks, batch, full, batch.replacements)
    sources = _mean_gradient(engine.hooks, batch, objective, len(graph.sources), forward).sum(0).cpu().numpy()
    error = np.linalg.norm(graph.matrix(edges).sum(axis=0) - sources)
    size = np.linalg.norm(sources)
    return None if error <= gradient_tolerance(engine.model.dtype) * size else f"{error:.3g} in scores of {size:.3g}"
