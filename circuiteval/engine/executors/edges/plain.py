"""The plain executor for edges, which defines the right answer. It runs every node at every position.

1. Each source writes its live output in this run, and has an ablated value beside it.
2. At each position, a destination reads the sum over its edges of `mask * live + (1 - mask) * ablated` there.
   Position embeddings and attention's output bias are always there.
3. Where a norm follows attention, a layer's heads are summed for each destination, and that sum is normed.
4. Each head norms and projects its own q, k and v inputs. With grouped queries, it uses its group's weights.

The full run, and the outputs behind the ablated values, come from the untouched model through hooks. It doesn't use
`Block.forward`, so that it is an independent check of the fast executor, which does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.engine.affine import Affine
from circuiteval.engine.batch import Activations, Masks, PromptBatch, UnitOutputs
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.hooks import HooksExecutor, Logits
from circuiteval.engine.network import Block, Network, Patch, Rotation, optional, soft_capped
from circuiteval.models.model import float32_linear

Residual = Float[Tensor, "prompt position d_model"]
Residuals = Float[Tensor, "prompt _each position d_model"]  # of some sources, or of some destinations
Weights = Shaped[Tensor, "_prompt _position destination source"]  # either of the first two sizes may be 1


class _Term(NamedTuple):
    """Each edge adds its weight times its source's output minus that source's ablated value."""

    weights: dict[int, Weights]  # into each layer's heads, each MLP and the logits, by the first destination
    outputs: Activations | None  # None for the live outputs of this run


@dataclass(eq=False)
class PlainEdgeExecutor(HooksExecutor):
    network: Network

    def masked_logits(
        self, batch: PromptBatch, masks: Masks, restored: Activations | None = None, every: bool = False
    ) -> Logits:
        return self._forward(batch, [_Term(_by_destinations(batch, masks), restored)], every)

    def interpolated_logits(self, batch: PromptBatch, full: Activations, masks: Masks, alpha: float) -> Logits:
        """Return the logits of one step of EAP-IG, as `attribution.gradients` defines it."""
        assert isinstance(batch.graph, EdgeGraph)
        kept = torch.ones_like(masks[:1, :1])
        kept[..., batch.graph.first_edge] = alpha  # of every edge from the token embedding
        terms = [_Term(_by_destinations(batch, kept), None), _Term(_by_destinations(batch, masks - 1), full)]
        return self._forward(batch, terms, every=False)

    def _forward(self, batch: PromptBatch, terms: list[_Term], every: bool) -> Logits:
        network = self.network
        graph = batch.graph
        assert isinstance(graph, EdgeGraph)
        positions = np.arange(batch.shape[1])
        ablated_at = batch.replacements.of
        written: list[_Part] = []
        read = partial(_read, terms)

        def changes(site: Site, live: Callable[[], Tensor]) -> list[UnitOutputs]:
            return [(term.outputs.of(site) if term.outputs else live()) - ablated_at(site) for term in terms]

        def add_whole(source: int, site: Site, ablated: Residual, live: Callable[[], Residual]) -> None:
            by_term = changes(site, lambda: live()[:, :, None])
            written.append(_Part(_one(source), ablated, [change.transpose(1, 2) for change in by_term]))

        def live_heads(layer: int, rotation: Rotation | None) -> Tensor:
            return _attend(network.blocks[layer], read(written, graph.head_destinations(layer).start), rotation)

        def live_mlp(layer: int) -> Residual:
            block = network.blocks[layer]
            # In a parallel block the MLP doesn't read the heads beside it, which were written last.
            x = read(written[:-1] if graph.parallel else written, graph.mlp_destination(layer))[:, 0]
            return optional(block.post_norm2, block.mlp_module(block.norm2(x)))

        start = network.add_positions(ablated_at(EMBEDDING)[:, :, 0], positions)
        add_whole(0, EMBEDDING, start, partial(network.token_embedding, network.upload(padded(batch.sequences))))
        for i, (block, rotation) in enumerate(zip(network.blocks, network.rotations(positions), strict=True)):
            z_changes = changes(block.heads_site, partial(live_heads, i, rotation))
            by_head = [torch.einsum("pthk,hkd->phtd", change, block.w_o) for change in z_changes]
            ablated = block.o(ablated_at(block.heads_site).flatten(2))
            written.append(_Part(graph.head_sources(i), ablated, by_head, block.post_norm1))
            add_whole(graph.mlp_source(i), block.mlp_site, ablated_at(block.mlp_site)[:, :, 0], partial(live_mlp, i))

        final = read(written, len(graph.destinations) - 1)[:, 0]
        if not every:
            final = final[network.upload(batch.target.sequences), network.upload(batch.target.positions)]
        logits = float32_linear(network.normed(final), network.unembed.weight, network.unembed.bias)
        return soft_capped(logits, network.logit_cap)


class _Part(NamedTuple):
    """What a few sources have written."""

    sources: slice
    ablated: Residual  # summed over these sources
    changes: list[Residuals]  # each source's, for each term
    norm: Patch | None = None


def _by_destinations(batch: PromptBatch, masks: Masks) -> dict[int, Weights]:
    """Split the masks among the destinations that are read together, without copying them."""
    graph = batch.graph
    assert isinstance(graph, EdgeGraph)
    if masks.shape[-1] != len(graph):
        raise ValueError(f"There are {masks.shape[-1]} masks for {len(graph)} edges.")
    layers = [(graph.head_destinations(i).start, graph.mlp_destination(i)) for i in range(graph.n_layers)]
    firsts = [*np.ravel(layers).tolist(), len(graph.destinations) - 1]
    parts = masks.split(np.diff([*graph.first_edge[firsts], len(graph)]).tolist(), dim=-1)
    return {first: part.unflatten(-1, (-1, int(graph.reach[first]))) for first, part in zip(firsts, parts, strict=True)}


def _read(terms: list[_Term], parts: list[_Part], first: int) -> Residuals:
    """Return the inputs of the destinations that begin with `first`."""
    like = parts[0].ablated
    by_term = torch.broadcast_tensors(*(term.weights[first].to(like, non_blocking=like.is_cuda) for term in terms))

    def summed(some: list[_Part]) -> Residuals:
        weights = torch.cat([each[..., part.sources] for part in some for each in by_term], dim=-1)
        changes = torch.cat([change for part in some for change in part.changes], dim=1)
        if weights.shape[1] == 1:
            change = (weights[:, 0].expand(len(changes), -1, -1) @ changes.flatten(2)).unflatten(2, changes.shape[2:])
        else:
            change = (weights @ changes.transpose(1, 2)).transpose(1, 2)
        return torch.stack([part.ablated for part in some]).sum(0)[:, None] + change

    total = summed([part for part in parts if part.norm is None])
    return sum((part.norm(summed([part])) for part in parts if part.norm is not None), total)


def _attend(block: Block, inputs: Residuals, rotation: Rotation | None) -> Float[Tensor, "prompt position head d_head"]:
    """Return z, from the inputs of every head's q, then of every head's k, then of every head's v."""

    def project(port: Affine, x: Residuals) -> Tensor:
        group = x.shape[1] * block.d_head // len(port.weight)
        weight = port.weight.unflatten(0, (-1, block.d_head)).repeat_interleave(group, dim=0)
        bias = 0 if port.bias is None else port.bias.view(-1, block.d_head).repeat_interleave(group, dim=0)
        return block.norm_and_rotate(port, torch.einsum("phtd,hkd->pthk", block.norm1(x), weight) + bias, rotation)

    q, k, v = map(project, block.ports, inputs.chunk(3, dim=1))
    scores = soft_capped(torch.einsum("pqhd,pkhd->phqk", q, k) * block.scale, block.score_cap)
    position = torch.arange(q.shape[1], device=q.device)
    back = position[:, None] - position
    hidden = (back < 0) | (back >= (block.window or len(position)))
    pattern = scores.masked_fill(hidden, -torch.inf).softmax(-1, dtype=torch.float32)
    return torch.einsum("phqk,pkhd->pqhd", pattern.to(v.dtype), v)


def _one(index: int) -> slice:
    return slice(index, index + 1)
