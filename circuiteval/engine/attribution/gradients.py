"""Attributions: the gradient estimate of each node's, or each edge's, patching effect.

1. A source's change is its output in the full run minus its ablated value.
2. An edge's attribution is that change times the metric's gradient at the edge's destination, summed over the
   positions. A node's takes the gradient at its own output, which is the sum over its edges out.
3. The gradient is averaged over the runs that the `Objective` names.
4. Prompts' attributions are added up by fold, so that memory doesn't grow with the prompts.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import EdgeGraph
from circuiteval.core import InputError
from circuiteval.engine.attribution.gradients_fast import FastEdgeAttribution
from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import padded, upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import Dials, PlainEdgeExecutor
from circuiteval.engine.executors.hooks import Hook, HooksExecutor, NodeOutputs
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.objective import Objective
from circuiteval.engine.readout import LogitReader, checked, log_softmax
from circuiteval.prompts import Tokens

# Autograd through hooks keeps every activation, so its batches are this much smaller.
HOOKS_COST = 8
PLAIN_COST = 32  # it also keeps two copies of every earlier source for each layer

Folds = Int[np.ndarray, " chosen"]  # numbered from 0, for each prompt
PerPrompt = Float[Tensor, "prompt component"]


def attribute(
    engine: Engine, runner: InterventionRunner, objective: Objective, on: Indices, folds: Folds | None = None
) -> Float[np.ndarray, "fold component"]:
    """Each fold's sum of attributions, in the graph's order. By default each prompt is a fold."""
    folds = np.arange(len(on)) if folds is None else folds
    by_fold = np.argsort(folds, kind="stable")
    on, folds, executor = on[by_fold], folds[by_fold], runner.executor
    sums = np.zeros((folds.max() + 1, len(runner.graph)), dtype=np.float32)
    nodes = None if isinstance(runner.graph, EdgeGraph) else _NodeAttribution(engine.hooks, runner, objective)
    runner.batcher.progress.expect(len(on))

    @torch.no_grad()
    def work(part: slice) -> None:
        rows = folds[part]
        if isinstance(executor, FastEdgeExecutor):
            scores = FastEdgeAttribution(executor, runner.batch(on[part]), objective, rows).sums()
            rows = np.unique(rows)
        else:
            scores = nodes.of(on[part]) if nodes else _plain_edges(engine.plain, runner.batch(on[part]), objective)
        checked(scores.abs(), "gradient")
        for row, values in zip(rows, scores.float().cpu().numpy(), strict=True):
            sums[row] += values
        runner.batcher.progress.advance(len(on[part]))

    lengths = runner.lengths[on].tolist()
    if isinstance(executor, FastEdgeExecutor):
        # Small batches would be slow, so it takes the cache's memory instead. It reuses nothing between batches.
        with engine.cache.suspended():
            runner.batcher.map(lengths, work, runner.shrink)
    else:
        runner.batcher.map(lengths, work, (HOOKS_COST if nodes else PLAIN_COST) * runner.shrink)
    return sums


def _mean_slopes(
    hooks: HooksExecutor, batch: PromptBatch, objective: Objective, dials: Tensor, forward: Callable[[float], Tensor]
) -> Tensor:
    """`forward` gives the logits of the run at one of the objective's shares, and reads the dials."""
    reader = LogitReader(batch.items, hooks.device)
    full_logprobs = cache(torch.no_grad()(lambda: log_softmax(hooks.forward(batch.sequences))))
    total = torch.zeros_like(dials, dtype=torch.promote_types(dials.dtype, torch.float32))
    for share in objective.shares:
        with torch.enable_grad():
            gain = objective.gain(reader.read(forward(share), objective.readout, full_logprobs))
            total += torch.autograd.grad(gain.sum(), dials)[0]
    return total / len(objective.shares)


def _plain_edges(plain: PlainEdgeExecutor, batch: PromptBatch, objective: Objective) -> PerPrompt:
    assert isinstance(batch.graph, EdgeGraph)
    network, _ = plain.network, batch.replacements  # they are made now, with no gradients
    possible = network.index(batch.graph.possible)
    dials = possible.new_zeros((len(batch.items), *possible.shape), dtype=network.dtype, requires_grad=True)
    full = plain.outputs(batch.sequences, mlps=True, keep=False)

    def forward(share: float) -> Tensor:
        kept = possible.to(network.dtype)
        kept[:, 0] = share  # of every edge from the token embedding
        return plain.forward(batch, kept.expand_as(dials), dials=Dials(dials, full))

    return _mean_slopes(plain.hooks, batch, objective, dials, forward)[:, possible]


class _TokenEmbeddings(HooksExecutor):
    """Its only output is the token embedding, so that an ablation gives that a value in a run of nodes too."""

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        tokens = padded(sequences)
        values = self.model.bridge.embed(upload(tokens, self.device)).detach().flatten(0, 1)
        return NodeActivations(np.arange(tokens.size).reshape(tokens.shape), values[None])


class _NodeAttribution:
    """Through hooks, so on any architecture."""

    def __init__(self, hooks: HooksExecutor, runner: InterventionRunner, objective: Objective) -> None:
        self.hooks, self.runner, self.objective = hooks, runner, objective
        embeddings = _TokenEmbeddings(hooks.model, hooks.cache)
        zero = torch.zeros_like(embeddings.outputs([(0,)], False).values)
        self.embedding_reference = replace(runner.reference, executor=embeddings, zero=zero)

    def of(self, indices: Indices) -> PerPrompt:
        hooks, runner, graph, batch = self.hooks, self.runner, self.runner.graph, self.runner.batch(indices)
        # EAP's only run is the full one, so it needs no other.
        full = runner.executor.outputs(batch.sequences, graph.mlps, keep=False) if self.objective.steps else None
        ablated = batch.replacements
        shape = (graph.n_layers, len(batch.items), 1, graph.n_heads + graph.mlps, 1)
        # Each dial moves one node away from its ablated value, so the metric's slope in it is the attribution.
        dials = torch.zeros(shape, device=hooks.device, requires_grad=True)

        def edit(layer: int, heads: slice, features: slice, output: NodeOutputs) -> NodeOutputs:
            def at(activations: NodeActivations) -> Tensor:
                return activations.values[layer, :, features][upload(activations.rows, hooks.device)].view_as(output)

            change = (at(full) if full else output.detach()) - at(ablated)
            return output + (dials[layer, :, :, heads] * change).to(output.dtype)

        start = self._ablated_embeddings(indices) if self.objective.steps else None
        forward = partial(self._forward, batch.sequences, hooks.node_hooks(graph.mlps, edit), start)
        slopes = _mean_slopes(hooks, batch, self.objective, dials, forward)
        return slopes[:, :, 0, :, 0].transpose(0, 1).flatten(1)

    def _ablated_embeddings(self, indices: Indices) -> Tensor:
        ablated = self.runner.ablation.replacements(self.embedding_reference, indices.tolist())
        return ablated.values[0, upload(ablated.rows, self.hooks.device)]

    def _forward(self, sequences: Sequence[Tokens], attached: list[Hook], start: Tensor | None, share: float) -> Tensor:
        """With a `start`, the token embeddings lie `share` of the way from there to the prompts' own."""
        if start is None:
            return self.hooks.forward(sequences, attached)
        calls = []

        def interpolate(embedded: Tensor, hook: Any) -> Tensor:
            calls.append(hook)
            return start.lerp(embedded, share)

        logits = self.hooks.forward(sequences, [("embed.hook_out", interpolate), *attached])
        if not calls:
            raise InputError("This model's token embeddings can't be set through hooks. Use protocol.method=eap.")
        return logits
