"""Generation steps with a KV cache that is allocated once, and never copied as it grows."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from circuiteval.engine.executors.fast.network import Network


class FastDecoder:
    """`mask` is [row, position] for the prompts and the longest reply, and False on the padding at the left."""

    def __init__(self, network: Network, mask: np.ndarray) -> None:
        self.network, self.mask, self.done = network, mask, 0
        shape = (len(network.layers), 2, len(mask), network.n_kv_heads, mask.shape[1], network.d_head)
        self.cache = torch.empty(shape, dtype=network.dtype, device=network.device)

    def logits(self, fed: np.ndarray) -> Tensor:
        """[row, vocabulary], after reading the next [row, position] tokens."""
        network, (rows, new) = self.network, fed.shape
        start, self.done = self.done, self.done + new
        positions = np.maximum(self.mask.cumsum(1) - 1, 0)[:, start : self.done].ravel()
        keys, queries = np.arange(self.done), np.arange(start, self.done)[:, None]
        # Padding sees itself, since a query with no key would give NaN.
        visible = network.index((self.mask[:, None, None, : self.done] & (keys <= queries)) | (keys == queries))
        stream, rotation = network.embed(fed.ravel(), positions), network.rotation(positions)
        for layer, cache in zip(network.layers, self.cache, strict=True):
            x = layer.norm1(stream)
            q, k, v = (
                layer.project(part, x, None, turn).unflatten(0, (rows, new)).transpose(1, 2)
                for part, turn in ((layer.q, rotation), (layer.k, rotation), (layer.v, None))
            )
            cache[0, :rows, :, start : self.done], cache[1, :rows, :, start : self.done] = k, v
            k, v = cache[:, :rows, :, : self.done]
            # With one new token, the heads that share their keys read them once, as several queries.
            grouped = q.reshape(rows, network.n_kv_heads, -1, network.d_head) if new == 1 else q
            z = F.scaled_dot_product_attention(
                grouped, k, v, attn_mask=visible, scale=layer.scale, enable_gqa=grouped.shape[1] != k.shape[1]
            )
            middle = stream + layer.o(z.reshape(q.shape).transpose(1, 2).reshape(rows * new, -1))
            stream = middle + layer.mlp(stream if network.parallel else middle, network.at_once)
        return network.logits(stream.unflatten(0, (rows, new))[:, -1].contiguous())

    def keep(self, rows: np.ndarray) -> None:
        self.mask, kept = self.mask[rows], self.network.index(rows)
        for cache in self.cache:
            cache[:, : len(rows), :, : self.done] = cache[:, kept, :, : self.done]
