"""A loss's gradient in every edge's mask, without the plain executor's copies of all earlier sources.

1. Only the cells that the ablation changes are run. The others lend their keys and values from the full run.
2. Each source leaves its change, its live output minus its ablated value, in one table. A destination reads the empty
   run's stream plus its masks times that table.
3. Autograd sees one layer's heads, or one MLP, at a time. The way back between them is two products: the gradient at
   some destinations times the changes is that in their masks, and times their masks it adds to that in the changes.
4. Cells of one class have the same masks, and lie together.
"""

from collections.abc import Callable
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.engine.affine import Affine
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.executors.fast.base import BatchJob, FastBase
from circuiteval.engine.executors.fast.changed_cells import ChangedCellsAttention
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.network import Block, ByHead, Rotation, Rows
from circuiteval.engine.prefix_tree import PrefixTree

Classes = Int[np.ndarray, "sequence position"]
LogitsLoss = Callable[[Float[Tensor, "scored vocabulary"]], Tensor]
ByClass = Float[Tensor, "cell_class component"]
Inputs = Float[Tensor, "_destination row d_model"]
Changes = Float[Tensor, "_source row d_model"]


class _Stage(NamedTuple):
    """One layer's heads, or one MLP."""

    first: int  # of its destinations
    inputs: Inputs
    sources: slice
    changes: Changes


class FastEdgeMasks(BatchJob):
    """One batch's run under masks, and the way back through it."""

    def __init__(self, executor: FastBase, batch: PromptBatch, classes: Classes) -> None:
        super().__init__(executor, batch, ReadoutLevel.LD)
        assert isinstance(batch.graph, EdgeGraph)
        self.graph = batch.graph
        network = self.network
        ablated = batch.replacements
        self.tree = tree = PrefixTree(batch.sequences, [ablated.rows, classes])
        scored = batch.target.pick(tree.of)
        cells = tree.changed(ablated.unchanged, scored)
        order = np.argsort(tree.pick(classes)[cells], kind="stable")
        self.cells = cells[order]
        self.scored_rows = network.upload(np.argsort(order)[np.searchsorted(cells, scored)])
        starts = np.searchsorted(tree.pick(classes)[self.cells], np.arange(classes.max() + 2))
        self.rows_by_class = list(starmap(slice, pairwise(starts.tolist())))
        self._ablated_rows = network.upload(tree.pick(ablated.rows)[self.cells])
        self.attention = ChangedCellsAttention(network, tree, self.cells, self.full)

    def gradient(self, masks: ByClass, loss_of: LogitsLoss) -> tuple[Tensor, ByClass]:
        """Return the loss, and its gradient in the masks."""
        masks = masks.to(self.network.dtype)
        shape = len(self.graph.sources), len(self.cells), self.network.d_model
        changes = self.cache.scratch("masked changes", shape, masks)
        stages, final = self._forward(masks, changes)
        with torch.enable_grad():
            loss = loss_of(self.network.logits(final[0, self.scored_rows]))
        at_masks = torch.empty_like(masks)
        at_changes = self.cache.scratch("masked gradients", shape, masks).zero_()

        def go_back(first: int, at_inputs: Inputs) -> None:
            for rows, weights, out in zip(self.rows_by_class, masks, at_masks, strict=True):
                reach = self.graph.reach[first]
                here = at_inputs[:, rows].flatten(1)
                torch.mm(here, changes[:reach, rows].flatten(1).T, out=self._into(out, first, len(here)))
                at_changes[:reach, rows].flatten(1).addmm_(self._into(weights, first, len(here)).T, here)

        go_back(len(self.graph.destinations) - 1, *torch.autograd.grad(loss, final))
        for stage in reversed(stages):
            go_back(stage.first, *torch.autograd.grad(stage.changes, stage.inputs, at_changes[stage.sources]))
        return loss.detach(), at_masks.float()

    def _forward(self, masks: ByClass, changes: Changes) -> tuple[list[_Stage], Inputs]:
        """Fill the table of changes, and return the stages and the logits' input."""
        network = self.network
        graph = self.graph
        stages = []

        def read(empty: Rows, first: int, count: int = 1) -> Inputs:
            inputs = empty.repeat(count, 1, 1)
            for rows, weights in zip(self.rows_by_class, masks, strict=True):
                earlier = changes[: graph.reach[first], rows].flatten(1)
                inputs[:, rows].flatten(1).addmm_(self._into(weights, first, count), earlier)
            return inputs.requires_grad_()

        def write(stage: _Stage) -> None:
            changes[stage.sources] = stage.changes.detach()
            stages.append(stage)

        positions = self.tree.position[self.cells]
        tokens = network.upload(self.tree.pick(self.tree.tokens)[self.cells])
        changes[0] = network.token_embedding(tokens) - self._ablated(EMBEDDING)
        empty = network.add_positions(self._ablated(EMBEDDING), positions)
        for layer, (block, rotation) in enumerate(zip(network.blocks, network.rotations(positions), strict=True)):
            ablated_z = self._ablated(block.heads_site)
            ablated_mlp = self._ablated(block.mlp_site)
            in_empty = block.forward(empty, block.o(ablated_z), mlp=ablated_mlp)

            first = graph.head_destinations(layer).start
            inputs = read(empty, first, len(block.ports) * network.n_heads)
            with torch.enable_grad():
                z = self.attention(layer, *_projections(block, inputs, rotation))
                by_head = (z - ablated_z.view_as(z)).transpose(0, 1) @ block.w_o
            write(_Stage(first, inputs, graph.head_sources(layer), by_head))

            first = graph.mlp_destination(layer)
            inputs = read(in_empty.mlp_input, first)
            with torch.enable_grad():
                change = block.mlp(inputs) - ablated_mlp
            write(_Stage(first, inputs, slice(graph.mlp_source(layer), graph.mlp_source(layer) + 1), change))
            empty = in_empty.stream
        return stages, read(empty, len(graph.destinations) - 1)

    def _into(self, values: Float[Tensor, " edge"], first: int, count: int) -> Float[Tensor, "destination source"]:
        """Return a view of the values of the edges into some destinations, which read the same sources."""
        start = self.graph.first_edge[first]
        return values[start : start + count * self.graph.reach[first]].view(count, -1)

    def _ablated(self, site: Site) -> Tensor:
        return self.batch.replacements.values[site].index_select(0, self._ablated_rows)


def _projections(block: Block, inputs: Inputs, rotation: Rotation | None) -> list[ByHead]:
    """Return every head's q, k and v, each from an input of its own."""

    def project(port: Affine, x: Inputs) -> ByHead:
        # With grouped queries, the heads of a group lie together, and take one product with its weights.
        weight = port.weight.unflatten(0, (-1, block.d_head))
        out = x.reshape(len(weight), -1, x.shape[-1]) @ weight.mT
        if port.bias is not None:
            out = out + port.bias.view(-1, 1, block.d_head)
        return block.norm_and_rotate(port, out.view(len(x), -1, block.d_head).transpose(0, 1), rotation)

    return list(map(project, block.ports, map(block.norm1, inputs.chunk(len(block.ports)))))
