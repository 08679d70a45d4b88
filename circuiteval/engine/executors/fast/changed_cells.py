"""Attention in a run of just the cells that the ablation changes, where every head has keys and values of its own."""

import numpy as np
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.base_runs import FullRun
from circuiteval.engine.network import ByHead, Network
from circuiteval.engine.prefix_tree import PrefixTree


class ChangedCellsAttention:
    """The cells that aren't run lend their keys and values from the full run."""

    def __init__(self, network: Network, tree: PrefixTree, cells: Int[np.ndarray, " row"], full: FullRun) -> None:
        self.network = network
        self.full = full
        self._attention = Attention(network, tree, cells)
        self._cells = network.upload(cells)
        self._full_rows = network.upload(tree.pick(full.rows))

    def __call__(self, layer: int, q: ByHead, k: ByHead, v: ByHead) -> ByHead:
        """Return z at the cells, from their q, k and v for every query head."""

        def of_all_cells(computed: ByHead, in_full: ByHead) -> ByHead:
            lent = for_each_head(in_full.index_select(0, self._full_rows), self.network.n_heads, 1)
            return lent.index_copy_(0, self._cells, computed)

        return self._attention(self.network.blocks[layer], q, *map(of_all_cells, (k, v), self.full.keys_values(layer)))


def for_each_head(values: Tensor, n_heads: int, dim: int) -> Tensor:
    """Give each query head a copy of its group's values, where queries are grouped."""
    return values if values.shape[dim] == n_heads else values.repeat_interleave(n_heads // values.shape[dim], dim)
