"""Restored runs. No head reads anything, so only the target's position matters, and sets stack."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import Selection
from circuiteval.engine.batch import Activations, PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.fast.base import ablated_streams
from circuiteval.engine.executors.fast.plan import by_layer
from circuiteval.engine.network.block import Patch
from circuiteval.engine.network.network import Network


def restored_streams(
    network: Network, batch: PromptBatch, full: Activations | None, sets: Sequence[Selection | None]
) -> Iterator[tuple[list[int], Float[Tensor, "set prompt d_model"]]]:
    """Yield the indices of some sets with their final streams, a stack at a time. Empty sets need no `full`."""
    target = batch.target
    prompts = np.arange(len(batch.items))
    depth = len(network.blocks)
    tokens = target.pick(padded(batch.sequences))
    empty = ablated_streams(network, tokens, target.positions, target.pick(batch.replacements.rows), batch.replacements)
    selected = np.stack([batch.selected(each, prompts, target.positions) for each in sets], axis=1)
    masks = by_layer(network, selected)  # [layer, prompt, set, node]
    touched = masks.any(axis=(1, 3))
    first = np.where(touched.any(axis=0), touched.argmax(axis=0), depth)  # each set's first layer
    order = np.argsort(first, kind="stable")
    active = order[first[order] < depth]
    idle = order[first[order] == depth]
    if len(idle):
        yield idle.tolist(), empty.streams[-1].expand(len(idle), -1, -1)
    if not len(active):
        return

    assert full is not None
    ablated = batch.at_target(batch.replacements)
    clean = batch.at_target(full)
    # What restoring each head adds to the stream, and then what the ablated heads add: [prompt, head + 1, d_model].
    additions = []
    written_rows = network.upload(empty.written_rows)
    for block, written in zip(network.blocks, empty.written, strict=True):
        change = (clean[block.heads_site] - ablated[block.heads_site]).unflatten(1, (network.n_heads, -1))
        additions.append(torch.cat([torch.einsum("phk,hkd->phd", change, block.w_o), written[written_rows, None]], 1))
    for stack in np.array_split(active, min(len(active), -(-len(active) * len(prompts) // network.at_once))):
        chosen = network.upload(masks[:, :, stack])
        weights = chosen.to(network.dtype)
        weights[..., -1] = 1
        stream = empty.streams[first[stack[0]]][:, None].expand(-1, len(stack), -1)
        for i in range(first[stack[0]], depth):
            block = network.blocks[i]
            # A stack may have a few rows more than `at_once`, which isn't worth a split.
            mlp: Tensor | Patch = partial(block.mlp, at_once=2 * network.at_once)
            if block.mlp_site in ablated:
                mlp = torch.where(chosen[i, ..., -1:], clean[block.mlp_site][:, None], ablated[block.mlp_site][:, None])
            stream = block.forward(stream, torch.bmm(weights[i], additions[i]), mlp=mlp, in_place=True).stream
        yield stack.tolist(), stream.transpose(0, 1)
