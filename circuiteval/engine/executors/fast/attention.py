"""Attention from some cells of a prefix tree."""

import numpy as np
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.network import Block, ByHead, ByPrompt, Network
from circuiteval.engine.prefix_tree import PrefixTree


class Attention:
    """The index work for one set of query cells, which any layer can then reuse."""

    def __init__(self, network: Network, tree: PrefixTree, queries: Int[np.ndarray, " query"]) -> None:
        order = np.argsort(queries)
        prompts, first, which, counts = np.unique(
            tree.prompt[queries[order]], return_index=True, return_inverse=True, return_counts=True
        )
        # Each prompt's queries side by side; spare slots repeat its last one.
        slots = order[first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)]
        positions = tree.position[queries][slots]
        width = positions.max() + 1
        self.slots = network.upload(slots)
        self.keys = network.upload(tree.of[prompts, :width])
        self.visible = network.visible(positions[:, None, :, None] - np.arange(width))
        answers = np.empty_like(order)
        answers[order] = which * counts.max() + np.arange(len(queries)) - first[which]
        self.answers = network.upload(answers)

    def __call__(self, block: Block, q: ByHead, k: ByHead, v: ByHead) -> ByHead:
        """Return z at the queries, from their q, and from the k and v of all cells."""
        visible = self.visible[block.window]
        z = block.attend(_spread(q, self.slots), _spread(k, self.keys), _spread(v, self.keys), visible)
        return z.transpose(1, 2).flatten(0, 1).index_select(0, self.answers)


def _spread(rows: ByHead, index: Int[Tensor, "prompt position"]) -> ByPrompt:
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
