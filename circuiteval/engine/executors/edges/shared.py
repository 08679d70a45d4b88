"""What the live edge runs on one batch share: the empty run, the batch's cells, and tables of the sources' changes.

Cells at which the ablation sets the model's own values are the same in every run, so they belong to no region.
The others fall into classes, whose cells have the same position names and so the same edges.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Selection
from circuiteval.engine.batch import Activations, PromptBatch
from circuiteval.engine.batching import upload
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.base_runs import FullRun, length_of
from circuiteval.engine.network import ByHead, Network, Rows
from circuiteval.engine.prefix_tree import Cells, PrefixTree

# Adding one source to one sum takes about as long as this many of a matrix product's cells.
COST_OF_ADDING = 8


class Extent(IntEnum):
    """The positions at which something is needed."""

    NOWHERE = 0
    SCORED = 1
    EVERYWHERE = 2


class Span(NamedTuple):
    """The rows of a region whose cells are of one class."""

    extent: Extent
    rows: slice
    cell_class: int


class EmptyEdgeRun:
    """The run with every edge ablated. Not even the token matters, so cells with equal values share a row.

    An unchanged `beginning` only lends its keys and values, whose rows come after all others.
    """

    def __init__(self, network: Network, replacements: Activations, beginning: FullRun | None) -> None:
        self.network = network
        self._beginning = beginning
        start = length_of(beginning)
        own = replacements.rows[:, start:]
        pairs = np.stack([own.ravel(), start + np.indices(own.shape)[1].ravel()])
        (ablated_rows, positions), rows = np.unique(pairs, axis=1, return_inverse=True)
        lent = np.tile(len(positions) + np.arange(start), (len(own), 1))
        self.rows = np.hstack([lent, rows.reshape(own.shape)])  # [prompt, position] to row of `streams`
        self._rotations = network.rotations(positions)
        self._projected: dict[tuple[int, int], ByHead] = {}

        chosen = network.upload(ablated_rows)
        ablated = replacements.values
        self.streams = [network.add_positions(ablated[EMBEDDING].index_select(0, chosen), positions)]
        self.mlp_inputs: list[Rows] = []
        self.written: list[Rows] = []  # by each block's heads, and kept only where a norm follows them
        for block in network.blocks:
            written = block.o(ablated[block.heads_site].index_select(0, chosen))
            output = block.forward(self.streams[-1], written, mlp=ablated[block.mlp_site].index_select(0, chosen))
            self.streams.append(output.stream)
            self.mlp_inputs.append(output.mlp_input)
            if network.norms_attention:
                self.written.append(written)

    def projected(self, layer: int, port: int) -> ByHead:
        """Return a layer's q, k or v, which is made on first use."""
        if (layer, port) not in self._projected:
            block = self.network.blocks[layer]
            x = block.norm1(self.streams[layer])
            projected = block.project(block.ports[port], x, None, self._rotations[layer])
            if self._beginning and port:
                projected = torch.cat([projected, self._beginning.keys_values(layer)[port - 1]])
            self._projected[layer, port] = projected
        return self._projected[layer, port]

    @property
    def nbytes(self) -> int:
        network = self.network
        width = (network.n_heads + 2 * network.n_kv_heads) * network.d_head
        projected = len(network.blocks) * (int(self.rows.max()) + 1) * width * network.dtype.itemsize
        return projected + sum(tensor.nbytes for tensor in {*self.streams, *self.mlp_inputs, *self.written})


class Changes:
    """The sources' changes at one set of cells."""

    def __init__(self, table: Float[Tensor, "slot row d_model"]) -> None:
        self.table = table
        self.sources: list[int] = []  # of the slots that are filled

    def slots_for(self, sources: Int[np.ndarray, " source"]) -> Float[Tensor, "source row d_model"]:
        """Return the next free slots, for the caller to fill with these sources' changes."""
        self.sources += sources.tolist()
        return self.table[len(self.sources) - len(sources) : len(self.sources)]

    def sums(self, base: Rows, edges: Bool[np.ndarray, "sum source"], sign: int, rows: slice) -> Iterator[Tensor]:
        """Yield, for each row of `edges`, `base` plus or minus those sources' changes at `rows`. Don't write to it."""
        table = self.table[:, rows]
        chosen = edges[:, self.sources]
        used = np.flatnonzero(chosen.any(axis=0))
        first, end = (used[0], used[-1] + 1) if len(used) else (0, 0)
        if COST_OF_ADDING * chosen.sum() > (end - first) * (len(chosen) + COST_OF_ADDING):
            weights = upload(chosen[:, first:end], base.device).to(base.dtype)
            sums = torch.addmm(base.flatten(), weights, table[first:end].flatten(1), alpha=sign)
            yield from sums.view(-1, *base.shape)
            return
        for row in chosen:
            total = base
            for slot in np.flatnonzero(row).tolist():
                total = torch.add(total, table[slot], alpha=sign, out=None if total is base else total)
            yield total


class Region:
    """The cells of one `Extent`, class by class, and the index work that every run on them can reuse."""

    def __init__(self, shared: "SharedEdgeState", extent: Extent, cells: Cells, replacements: Activations) -> None:
        network = shared.network
        tree = shared.tree
        empty = shared.empty
        cells = cells[np.argsort(shared.classes[cells], kind="stable")]
        classes, starts = np.unique(shared.classes[cells], return_index=True)
        rows = starmap(slice, pairwise([*starts.tolist(), len(cells)]))
        self.spans = [Span(extent, *span) for span in zip(rows, classes.tolist(), strict=True)]
        self.cells = cells
        self.is_whole_tree = np.array_equal(cells, np.arange(len(tree)))  # and in its order
        self.row_of_cell = np.full(len(tree), -1)
        self.row_of_cell[cells] = np.arange(len(cells))
        self.index = network.upload(cells)
        self.empty_rows = network.upload(tree.pick(empty.rows)[cells])
        self.ablated_rows = network.upload(tree.pick(replacements.rows)[cells])
        self.tokens = network.upload(tree.pick(tree.tokens)[cells])
        self.rotations = network.rotations(tree.position[cells])
        self.attention = Attention(network, tree, cells)


class SharedEdgeState:
    """What the runs share whose edges have these position `names`."""

    def __init__(self, empty: EmptyEdgeRun, cache: ByteCache, batch: PromptBatch, names: Sequence[str]) -> None:
        self.network = network = empty.network
        self.empty = empty
        self.cache = cache
        self.batch = batch
        replacements = batch.replacements
        self.ablated = replacements.values
        named = [batch.is_named((name,)) for name in names]
        self.tree = tree = PrefixTree(batch.sequences, [replacements.rows, *named])
        signatures = np.stack([np.zeros(len(tree), dtype=bool), *map(tree.pick, named)], axis=1)
        _, self._one_of_each, classes = np.unique(signatures, axis=0, return_index=True, return_inverse=True)
        self.classes = classes.reshape(-1)  # of each cell
        scored = batch.target.pick(tree.of)
        cells = {Extent.SCORED: np.unique(scored), Extent.EVERYWHERE: tree.changed(replacements.unchanged, scored)}
        self.regions = {extent: Region(self, extent, each, replacements) for extent, each in cells.items()}
        scored_cells = self.regions[Extent.SCORED].cells
        self.scored_rows = network.upload(self.regions[Extent.EVERYWHERE].row_of_cell[scored_cells])
        self.empty_rows = network.upload(tree.pick(empty.rows))  # for each of the tree's cells

    def selected(self, selection: Selection | None) -> Bool[np.ndarray, "destination cell_class source"]:
        """Mark the edges that are selected in each class of cells."""
        graph = self.batch.graph
        assert isinstance(graph, EdgeGraph)
        cells = self._one_of_each
        by_class = self.batch.selected(selection, self.tree.prompt[cells], self.tree.position[cells])
        return np.stack([graph.matrix(edges) for edges in by_class], axis=1)

    def changes(self, extent: Extent, sources: int) -> Changes:
        """Return an empty table with room for so many sources' changes. It lasts until the next run begins."""
        shape = sources, len(self.regions[extent].cells), self.network.d_model
        return Changes(self.cache.scratch(extent, shape, self.empty.streams[0]))
