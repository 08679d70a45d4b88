"""Restored runs. No head reads anything, so only the last position matters, and sets stack."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import Selection
from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.executors.fast.base import ablated_streams
from circuiteval.engine.executors.fast.network import Network


def restored_streams(
    network: Network, batch: PromptBatch, full: NodeActivations | None, sets: Sequence[Selection | None]
) -> Iterator[tuple[list[int], Float[Tensor, "set prompt d_model"]]]:
    """Which sets, and their final streams at the last position, a stack at a time. Empty sets need no `full`."""
    replacements, prompts, last = batch.replacements, np.arange(len(batch.items)), batch.lengths - 1
    tokens = np.array([sequence[-1] for sequence in batch.sequences])
    empty, attention = ablated_streams(network, tokens, last, replacements.rows[prompts, last], replacements)
    masks = np.stack([batch.mask(each, prompts, last) for each in sets], axis=2)  # [layer, prompt, set, head]
    touched = masks.any(axis=(1, 3))
    first = np.where(touched.any(axis=0), touched.argmax(axis=0), len(network.layers))
    order = np.argsort(first, kind="stable")
    active, idle = order[first[order] < len(network.layers)], order[first[order] == len(network.layers)]
    if len(idle):
        yield idle.tolist(), empty[-1].expand(len(idle), -1, -1)
    if not len(active):
        return

    assert full is not None
    ablated = replacements.values[:, network.index(replacements.rows[prompts, last])]
    clean = full.values[:, network.index(full.rows[prompts, last])]
    z_change = (clean - ablated)[..., : network.z_width].unflatten(2, (network.n_heads, network.d_head))
    # What restoring each head adds to the stream, and then what the ablated heads add: [prompt, head + 1, d_model].
    by_layer = zip(network.layers, z_change, attention.values[:, network.index(attention.rows)], strict=True)
    additions = [
        torch.cat([torch.einsum("phk,hkd->phd", change, layer.w_o), base[:, None]], dim=1)
        for layer, change, base in by_layer
    ]
    for stack in np.array_split(active, min(len(active), -(-len(active) * len(prompts) // network.at_once))):
        chosen = network.index(masks[:, :, stack])
        weights = chosen.to(network.dtype)
        weights[..., -1] = 1
        stream = empty[first[stack[0]]][:, None].expand(-1, len(stack), -1)
        for i in range(first[stack[0]], len(network.layers)):
            if (norm := network.layers[i].post_norm1) is None:
                middle = torch.baddbmm(stream, weights[i], additions[i])
            else:
                middle = stream + norm(torch.bmm(weights[i], additions[i]))
            if batch.graph.mlps:
                mlp = slice(network.z_width, None)
                added = torch.where(chosen[i, ..., -1:], clean[i, :, None, mlp], ablated[i, :, None, mlp])
            else:
                source = (stream if network.parallel else middle).flatten(0, 1)
                added = network.layers[i].mlp(source, 2 * network.at_once).view_as(middle)
            stream = middle.add_(added)
        yield stack.tolist(), stream.transpose(0, 1)
