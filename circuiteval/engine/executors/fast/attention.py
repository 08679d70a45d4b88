"""Causal attention for some of a batch's cells."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from circuiteval.engine.executors.fast.network import Network
from circuiteval.engine.prefix_tree import PrefixTree


class Attention:
    """The index work for one set of query cells, which any layer can then reuse."""

    def __init__(self, network: Network, tree: PrefixTree, queries: np.ndarray) -> None:
        prompts, first, which, counts = np.unique(
            tree.prompt[queries], return_index=True, return_inverse=True, return_counts=True
        )
        # Each prompt's queries side by side; spare slots repeat its last one.
        slots = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        positions = tree.position[queries][slots]
        width = positions.max() + 1
        self.slots = network.index(slots)
        self.keys = network.index(tree.of[prompts, :width])
        self.visible = network.index(np.arange(width) <= positions[:, None, :, None])
        self.answers = network.index(which * counts.max() + np.arange(len(queries)) - first[which])

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """z, [query, head, d_head], from q of the queries and k and v of all cells."""
        z = F.scaled_dot_product_attention(
            _spread(q, self.slots),
            _spread(k, self.keys),
            _spread(v, self.keys),
            attn_mask=self.visible,
            scale=scale,
            enable_gqa=q.shape[1] != k.shape[1],
        )
        return z.transpose(1, 2).flatten(0, 1).index_select(0, self.answers)


def _spread(rows: Tensor, index: Tensor) -> Tensor:
    """[row, head, d_head] to [prompt, head, position, d_head]."""
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
