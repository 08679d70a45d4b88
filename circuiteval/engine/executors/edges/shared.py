"""What the live edge runs on one batch share: its cells, and the index work for them.

Cells at which the ablation sets the model's own values are the same in every run, so they belong to no region.
"""

from functools import cached_property

import numpy as np
from torch import Tensor

from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.edges.changes import Changes
from circuiteval.engine.executors.edges.empty import EmptyEdgeRun
from circuiteval.engine.executors.edges.plan import Extent
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.network.network import Network
from circuiteval.engine.prefix_tree import Cells, PrefixTree


class Region:
    """The cells of one `Extent`, and the index work that every run on them can reuse."""

    def __init__(
        self, network: Network, tree: PrefixTree, cells: Cells, batch: PromptBatch, empty: EmptyEdgeRun
    ) -> None:
        self.cells, self.index = cells, network.upload(cells)
        self.empty_rows = network.upload(tree.pick(empty.rows)[cells])
        self.ablated_rows = network.upload(tree.pick(batch.replacements.rows)[cells])
        self.tokens = network.upload(tree.pick(tree.tokens)[cells])
        self.rotations = network.rotations(tree.position[cells])
        self.attention = Attention(network, tree, cells)


class SharedEdgeState:
    """What the live runs on one batch share."""

    def __init__(self, network: Network, cache: ByteCache, batch: PromptBatch, empty: EmptyEdgeRun) -> None:
        self.network, self.cache, self.empty, self.ablated = network, cache, empty, batch.replacements.values
        self.tree = tree = PrefixTree(batch.sequences, [batch.replacements.rows])
        scored = batch.target.pick(tree.of)
        cells = {
            Extent.SCORED: np.unique(scored),
            Extent.EVERYWHERE: tree.changed(batch.replacements.unchanged, scored),
        }
        self.regions = {extent: Region(network, tree, each, batch, empty) for extent, each in cells.items()}
        self.scored_rows = network.upload(np.searchsorted(cells[Extent.EVERYWHERE], cells[Extent.SCORED]))

    def changes(self, extent: Extent, sources: int) -> Changes:
        """Return an empty table with room for so many sources' changes. It lasts until the next run begins."""
        shape = sources, len(self.regions[extent].cells), self.network.d_model
        return Changes(self.cache.scratch(extent, shape, self.empty.streams[0]))

    @cached_property
    def empty_rows(self) -> Tensor:
        """The empty run's row for each of the tree's cells."""
        return self.network.upload(self.tree.pick(self.empty.rows))
