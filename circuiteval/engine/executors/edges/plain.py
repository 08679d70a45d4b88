"""The executor that defines what an edge circuit computes. It runs every node at every position.

1. Each source writes its output in this run, and has an ablated value beside it.
2. Each destination reads the sum over its edges: the output along a kept edge, and else the ablated value.
   Position embeddings and attention's output bias are always there.
3. Where a norm follows attention, a layer's heads are summed for each destination, and that sum is normed.
4. Each head norms and projects its own q, k and v inputs. With grouped queries, it uses its group's weights.

The full run, and the outputs behind the ablated values, come from the untouched model through hooks.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.fast.affine import Affine
from circuiteval.engine.executors.fast.network import Layer, Network, Rotation, capped, normed
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.readout import Readouts
from circuiteval.prompts import Tokens

Kept = Float[Tensor, "#prompt destination source"]  # 1 for a kept edge, and 0 for an ablated one
Stream = Float[Tensor, "prompt position d_model"]
Streams = Float[Tensor, "prompt _each position d_model"]  # of some sources, or of some destinations
Norm = Callable[[Tensor], Tensor]


class PlainEdgeExecutor:
    name = "hooks"  # the `engine` that chooses it

    def __init__(self, hooks: HooksExecutor, network: Network) -> None:
        self.hooks, self.network = hooks, network

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        nodes, network = self.hooks.outputs(sequences, mlps, keep), self.network
        embedding = torch.zeros_like(nodes.values[:1])
        embedding[0, :, network.z_width :] = network.token_embedding(network.index(padded(sequences).ravel()))
        return NodeActivations(nodes.rows, torch.cat([nodes.values, embedding]))

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        graph = batch.graph
        assert isinstance(graph, EdgeGraph)
        full = cache(partial(self.outputs, batch.sequences, True))

        def forward(intervention: Intervention, every: bool) -> Tensor:
            if intervention == FULL:
                return self.hooks.forward(batch.sequences, every=every)
            mask = (graph.select([]) if intervention.selection is None else intervention.selection).mask
            kept = self.network.index(graph.matrix(~mask if intervention.kind is RunKind.KNOCKOUT else mask))
            carried = full() if intervention.kind is RunKind.RESTORED else None
            return self.forward(batch, kept[None].to(self.network.dtype), carried, every)

        return [self.hooks.read(batch, partial(forward, each), readout) for each in interventions]

    def forward(
        self, batch: PromptBatch, kept: Kept, carried: NodeActivations | None = None, every: bool = False
    ) -> Float[Tensor, "prompt *position vocabulary"]:
        """The last token's logits; with `every`, each position's. Kept edges carry `carried`, if it is given."""
        network, graph, tokens = self.network, batch.graph, padded(batch.sequences)
        assert isinstance(graph, EdgeGraph)
        positions = np.arange(tokens.shape[1])

        def of(activations: NodeActivations, layer: int) -> tuple[Tensor, Stream]:
            """The heads' z as [prompt, position, head, d_head], and the MLP's output."""
            values = activations.values[layer][network.index(activations.rows)]
            return values[..., : network.z_width].unflatten(2, (network.n_heads, -1)), values[..., network.z_width :]

        embedded, ablated = network.token_embedding(network.index(tokens)), of(batch.replacements, -1)[1]
        written = _Written(kept, network.placed(ablated, positions), (embedded - ablated)[:, None])
        for i, (layer, rotation) in enumerate(zip(network.layers, network.rotations(positions), strict=True)):
            z_ablated, mlp_ablated = of(batch.replacements, i)
            z = of(carried, i)[0] if carried else _attend(layer, written.read(graph.head_destinations(i)), rotation)
            change = torch.einsum("pthk,hkd->phtd", z - z_ablated, layer.w_o)
            written.add(graph.head_sources(i), layer.o(z_ablated.flatten(2)), change, layer.post_norm1)
            if carried:
                mlp = of(carried, i)[1]
            else:
                x = written.read(_one(graph.mlp_destination(i)), before_heads=graph.parallel)[:, 0]
                mlp = normed(layer.post_norm2, layer.mlp_module(layer.norm2(x)))
            written.add(_one(graph.mlp_source(i)), mlp_ablated, (mlp - mlp_ablated)[:, None])

        final = written.read(_one(len(graph.destinations) - 1))[:, 0]
        final = final if every else final[network.index(np.arange(len(tokens))), network.index(batch.lengths - 1)]
        logits = torch.nn.functional.linear(network.final_norm(final), network.unembed.weight, network.unembed.bias)
        return capped(logits, network.logit_cap)


class _Written:
    """What has been written so far, in parts: a few sources' summed ablated values, and each one's change."""

    def __init__(self, kept: Kept, ablated: Stream, change: Streams) -> None:
        self.kept = kept
        self.parts: list[tuple[slice, Stream, Streams, Norm | None]] = [(_one(0), ablated, change, None)]

    def add(self, sources: slice, ablated: Stream, change: Streams, norm: Norm | None = None) -> None:
        self.parts.append((sources, ablated, change, norm))

    def read(self, destinations: slice, before_heads: bool = False) -> Streams:
        parts, kept = self.parts[:-1] if before_heads else self.parts, self.kept[:, destinations]

        def summed(some: list[tuple[slice, Stream, Streams, Norm | None]]) -> Streams:
            sources, ablated, changes, _ = zip(*some, strict=True)
            change = torch.cat([kept[..., each] for each in sources], dim=2) @ torch.cat(changes, dim=1).flatten(2)
            return torch.stack(ablated).sum(0)[:, None] + change.unflatten(2, ablated[0].shape[1:])

        total = summed([part for part in parts if part[3] is None])
        return sum((part[3](summed([part])) for part in parts if part[3] is not None), total)


def _attend(layer: Layer, inputs: Streams, rotation: Rotation | None) -> Float[Tensor, "prompt position head d_head"]:
    def project(part: Affine, x: Streams) -> Tensor:
        group = x.shape[1] * layer.d_head // len(part.weight)
        weight = part.weight.unflatten(0, (-1, layer.d_head)).repeat_interleave(group, dim=0)
        bias = 0 if part.bias is None else part.bias.view(-1, layer.d_head).repeat_interleave(group, dim=0)
        return layer.finish(part, torch.einsum("phtd,hkd->pthk", layer.norm1(x), weight) + bias, rotation)

    q, k, v = map(project, (layer.q, layer.k, layer.v), inputs.chunk(3, dim=1))
    scores = capped(torch.einsum("pqhd,pkhd->phqk", q, k) * layer.scale, layer.score_cap)
    position = torch.arange(q.shape[1], device=q.device)
    back = position[:, None] - position
    hidden = (back < 0) | (back >= (layer.window or len(position)))
    pattern = scores.masked_fill(hidden, -torch.inf).softmax(-1, dtype=torch.float32)
    return torch.einsum("phqk,pkhd->pqhd", pattern.to(v.dtype), v)


def _one(index: int) -> slice:
    return slice(index, index + 1)
