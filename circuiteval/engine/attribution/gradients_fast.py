"""Every edge's attribution from ordinary forward and backward passes, in which no head has inputs of its own.

1. Only the cells that the ablation changes are run. The others have no change to score, and lend their keys and values
   from the full run. Prompts share a changed cell only within a fold, so its gradient belongs to that fold.
2. Each step takes the gradient at every head's q, k and v projection, at each MLP's input, and before the logits.
3. A projection is W (gain * x / sd) plus a constant, where x is the stream, centred if the norm centres it. So with g
   the gradient at the projection and u = x / sd, the gradient at x is
   (gain * W^T g - u * (g . (projection - constant)) / d_model) / sd.
   The first term's g / sd is summed over the steps, and goes through W once. The second needs no product with W.
4. One product of a layer's gradients with the sources' changes gives all of its scores in a fold.
5. Where a norm follows attention, a head's change passes through that norm's derivative, which differs from step to
   step. There each step is scored alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.base import FullRun
from circuiteval.engine.executors.fast.job import BatchJob
from circuiteval.engine.executors.fast.network import ByHead, Layer, Rows, normed
from circuiteval.engine.objective import Objective
from circuiteval.engine.prefix_tree import PrefixTree

STEPS_AT_ONCE = 8  # each is held until they are scored together

ByPort = Float[Tensor, "_row _port d_head"]  # every head's q, then every head's k, then every head's v


class Norm:
    """A LayerNorm or an RMSNorm, taken apart."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self.centres = isinstance(module, torch.nn.LayerNorm)
        self.epsilon = module.eps if hasattr(module, "eps") else module.variance_epsilon
        # Gemma stores its gain less 1.
        self.gain = module.weight.to(dtype) + type(module).__name__.startswith("Gemma")
        self.shift = module(torch.zeros_like(module.weight)[None])

    def centred(self, values: Tensor) -> Tensor:
        """In place."""
        return values.sub_(values.mean(-1, keepdim=True)) if self.centres else values

    def standardised(self, stream: Rows) -> tuple[Rows, Float[Tensor, "_row 1"]]:
        """u and sd."""
        centred = self.centred(stream.to(self.gain.dtype, copy=True))
        sd = (centred.square().mean(-1, keepdim=True) + self.epsilon).sqrt()
        return centred / sd, sd


@dataclass
class LayerStep:
    """One layer in one step."""

    stream: Rows  # before the layer
    projections: ByPort
    attention_out: Rows  # before any norm that follows it
    mlp_input: Rows


class LayerGradients:
    """The gradients at one layer's destinations, summed over some steps."""

    def __init__(self, layer: Layer, n_heads: int, dtype: torch.dtype) -> None:
        self.layer, self.n_heads, self.norm = layer, n_heads, Norm(layer.norm1, dtype)
        self.constant = _projections(layer, self.norm.shift, n_heads)
        self.at_projections: Tensor | int = 0  # g / sd
        self.at_mlp: Tensor | int = 0
        self.directions: list[Rows] = []  # u
        self.amounts: list[Float[Tensor, "_row _port"]] = []  # of u in each port's gradient

    def add(self, step: LayerStep, at_projections: ByPort, at_mlp: Rows) -> None:
        direction, sd = self.norm.standardised(step.stream)
        scaled = at_projections / sd[..., None]
        self.at_projections, self.at_mlp = scaled + self.at_projections, at_mlp.to(sd.dtype) + self.at_mlp
        self.directions.append(direction)
        self.amounts.append((step.projections - self.constant).to(sd.dtype).mul_(scaled).sum(-1) / direction.shape[1])

    def write(self, into: Float[Tensor, "destination row d_model"]) -> None:
        assert isinstance(self.at_projections, Tensor)
        layer = self.layer
        weights = [_for_each_head(part.weight.unflatten(0, (-1, layer.d_head)), self.n_heads, 0) for part in layer.qkv]
        through = self.norm.centred(torch.cat(weights).to(into.dtype).mul_(self.norm.gain))
        torch.bmm(self.at_projections.transpose(0, 1), through, out=into[:-1])
        into[:-1].transpose(0, 1).baddbmm_(torch.stack(self.amounts, 2), torch.stack(self.directions, 1), alpha=-1)
        into[-1] = self.at_mlp


class FastEdgeAttribution:
    """For one batch, whose prompts come fold by fold."""

    def __init__(
        self, executor: FastEdgeExecutor, batch: PromptBatch, objective: Objective, folds: Int[np.ndarray, " prompt"]
    ) -> None:
        assert isinstance(batch.graph, EdgeGraph)
        network, ablated = executor.network, batch.replacements
        self.network, self.graph, self.objective, self.ablated = network, batch.graph, objective, ablated
        self.dtype = torch.promote_types(network.dtype, torch.float32)
        full = partial(FullRun, network, batch.sequences, mlps=True, embedding=True)
        self.job = BatchJob(network, executor.cache, batch, objective.readout, full)

        unchanged = np.zeros_like(ablated.rows, dtype=bool) if ablated.unchanged is None else ablated.unchanged
        self.tree = tree = PrefixTree(batch.sequences, [ablated.rows, np.where(unchanged, -1, folds[:, None])])
        self.cells = tree.changed(unchanged)
        self.last_rows = network.index(np.searchsorted(self.cells, tree.last))
        self.attention = Attention(network, tree, self.cells)
        of_cell = folds[tree.prompt[self.cells]]
        self.folds = [slice(*np.searchsorted(of_cell, [fold, fold + 1])) for fold in np.unique(folds)]

    def sums(self) -> Float[Tensor, "fold edge"]:
        network, graph, shares = self.network, self.graph, self.objective.shares
        sums = torch.zeros(len(self.folds), len(graph), dtype=self.dtype, device=network.device)
        at_once = STEPS_AT_ONCE if network.layers[0].post_norm1 is None else 1
        for start in range(0, len(shares), at_once):
            layers = [LayerGradients(layer, network.n_heads, self.dtype) for layer in network.layers]
            at_logits = torch.zeros(len(self.cells), network.d_model, dtype=self.dtype, device=network.device)
            for share in shares[start : start + at_once]:
                attention_out = self._step(share, layers, at_logits)
            changes = self._changes(attention_out)
            gradients = self.job.cache.scratch("gradients", (3 * network.n_heads + 1, *at_logits.shape), at_logits)
            for index, layer in enumerate(layers):
                layer.write(gradients)
                self._score(sums, gradients[:-1], graph.head_destinations(index).start, changes)
                self._score(sums, gradients[-1:], graph.mlp_destination(index), changes)
            self._score(sums, at_logits[None], len(graph.destinations) - 1, changes)
        return sums / len(shares)

    def _score(self, sums: Tensor, gradients: Tensor, first: int, changes: Tensor) -> None:
        """Adds the scores of the edges into some destinations, from `first` on, which read the same sources."""
        reach, start = int(self.graph.reach[first]), int(self.graph.first_edge[first])
        for of_fold, rows in zip(sums, self.folds, strict=True):
            scores = gradients[:, rows].flatten(1) @ changes[:reach, rows].flatten(1).T
            of_fold[start : start + scores.numel()] += scores.flatten()

    def _at_cells(self, activations: NodeActivations, layer: int) -> Tensor:
        return activations.values[layer].index_select(
            0, self.network.index(self.tree.pick(activations.rows)[self.cells])
        )

    def _step(self, share: float, layers: Sequence[LayerGradients], at_logits: Rows) -> list[Rows]:
        """Adds one run's gradients to the sums, and returns what each layer's attention wrote in it."""
        network = self.network
        start, end = (self._at_cells(each, -1)[:, network.z_width :] for each in (self.ablated, self.job.full.outputs))
        if self.objective.readout:
            _ = self.job.full_logprobs  # they are made now, with no gradients
        stream = network.placed(start.lerp(end, share), self.tree.position[self.cells]).requires_grad_()
        with torch.enable_grad():
            steps, final = self._forward(stream)
            (readouts,) = self.job.read(final[None])
            inputs = [final, *(step.projections for step in steps), *(step.mlp_input for step in steps)]
            at_final, *gradients = torch.autograd.grad(self.objective.gain(readouts).sum(), inputs)
        at_logits.index_add_(0, self.last_rows, at_final.to(self.dtype))
        for index, (layer, step) in enumerate(zip(layers, steps, strict=True)):
            layer.add(step, gradients[index], gradients[len(steps) + index])
        return [step.attention_out.detach() for step in steps]

    def _forward(self, stream: Rows) -> tuple[list[LayerStep], Rows]:
        """Each layer's part, and the final stream at each prompt's last position."""
        network, steps = self.network, []
        rotations = network.rotations(self.tree.position[self.cells])
        for index, (layer, rotation) in enumerate(zip(network.layers, rotations, strict=True)):
            projections = _projections(layer, layer.norm1(stream), network.n_heads)
            # Rotating writes in place.
            ports = (each if rotation is None else each.clone() for each in projections.chunk(3, dim=1))
            q, k, v = (layer.finish(part, each, rotation) for part, each in zip(layer.qkv, ports, strict=True))
            z = self.attention(layer, q, *map(self._of_all_cells, (k, v), self.job.full.keys_values(index)))
            attention_out = layer.o(z.flatten(1))
            middle = stream + normed(layer.post_norm1, attention_out)
            read = stream if network.parallel else middle
            # A view has a gradient of its own, without that of the stream which passes the MLP by.
            steps.append(LayerStep(stream, projections, attention_out, read.view_as(read)))
            rows = self.last_rows if layer is network.layers[-1] else slice(None)
            stream = middle[rows] + layer.mlp(steps[-1].mlp_input[rows], network.at_once)
        return steps, stream

    def _of_all_cells(self, computed: ByHead, in_full: ByHead) -> ByHead:
        if len(self.cells) == len(self.tree):
            return computed
        index = self.network.index
        lent = _for_each_head(in_full.index_select(0, index(self.tree.pick(self.job.full.slot))), computed.shape[1], 1)
        return lent.index_copy_(0, index(self.cells), computed)

    def _changes(self, attention_out: Sequence[Rows]) -> Float[Tensor, "source row d_model"]:
        """What each source adds to a destination's input, per unit of its edge."""
        network, graph, width = self.network, self.graph, self.network.z_width

        def change(layer: int) -> Tensor:
            return self._at_cells(self.job.full.outputs, layer).to(self.dtype) - self._at_cells(self.ablated, layer)

        embedding = change(-1)[:, width:]
        changes = self.job.cache.scratch("changes", (len(graph.sources), *embedding.shape), embedding)
        changes[0] = embedding
        for index, layer in enumerate(network.layers):
            values, heads = change(index), changes[graph.head_sources(index)]
            changes[graph.mlp_source(index)] = values[:, width:]
            z = values[:, :width].unflatten(1, (network.n_heads, -1))
            torch.bmm(z.transpose(0, 1), layer.w_o.to(self.dtype), out=heads)
            if layer.post_norm1 is not None:
                norm = Norm(layer.post_norm1, self.dtype)
                direction, sd = norm.standardised(attention_out[index])
                heads -= direction * (heads * direction).mean(-1, keepdim=True)
                heads *= norm.gain / sd
        return changes


def _projections(layer: Layer, x: Rows, n_heads: int) -> ByPort:
    return torch.cat([_for_each_head(part(x).unflatten(1, (-1, layer.d_head)), n_heads, 1) for part in layer.qkv], 1)


def _for_each_head(values: Tensor, n_heads: int, dim: int) -> Tensor:
    """With grouped queries, each query head gets a copy of its group's."""
    return values if values.shape[dim] == n_heads else values.repeat_interleave(n_heads // values.shape[dim], dim)
