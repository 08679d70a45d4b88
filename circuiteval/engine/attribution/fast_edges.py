"""Every edge's attribution from ordinary forward and backward passes, in which no head has inputs of its own.

1. Only the cells that the ablation changes are run. The others have no change to score, and lend their keys and values
   from the full run.
2. Each step takes the gradient at every head's q, k and v projection, at each MLP's input, and before the logits.
3. A projection is W (gain * x / sd) plus a constant, where x is the stream, centred if the norm centres it. So with g
   the gradient at the projection and u = x / sd, the gradient at x is
   (gain * W^T g - u * (g . (projection - constant)) / d_model) / sd.
   The first term's g / sd is summed over the steps, and goes through W once. The second needs no product with W, and
   relevance patching has none.
4. One product of a layer's gradients with the sources' changes gives all of its scores in a group of cells.
5. Where a norm follows attention, a head's change passes through that norm's derivative, which differs from step to
   step. There each step is scored alone.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.engine.attribution.fast_base import FastAttribution, Folds, Places
from circuiteval.engine.attribution.norm import Norm
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.changed_cells import ChangedCellsAttention, for_each_head
from circuiteval.engine.intervention import Objective
from circuiteval.engine.network import Block, Rows
from circuiteval.engine.prefix_tree import PrefixTree

STEPS_AT_ONCE = 8  # each is held until they are scored together

ByPort = Float[Tensor, "_row _port d_head"]  # every head's q, then every head's k, then every head's v


class BlockRun(NamedTuple):
    """One block in the run at one alpha."""

    stream: Rows  # before the block
    projections: ByPort
    written: Rows  # by the heads, before any norm


class BlockGradients:
    """The gradients at one block's destinations, summed over some steps."""

    def __init__(self, engine: Engine, layer: int, relp: bool) -> None:
        network = engine.network
        self.relp = relp
        self.block = network.blocks[layer]
        self.n_heads = network.n_heads
        self.norm = Norm(engine.model, engine.model.bridge.blocks[layer].ln1)
        zero = torch.zeros(1, network.d_model, dtype=network.dtype, device=network.device)
        self.constant = _projections(self.block, self.block.norm1(zero), self.n_heads)
        self.at_projections: Tensor | int = 0  # g / sd
        self.at_mlp: Tensor | int = 0
        self.directions: list[Rows] = []  # u
        self.amounts: list[Float[Tensor, "_row _port"]] = []  # of u in each port's gradient

    def add(self, run: BlockRun, at_projections: ByPort, at_mlp: Rows) -> None:
        direction, sd = self.norm.standardised(run.stream)
        scaled = at_projections / sd[..., None]
        self.at_projections = scaled + self.at_projections
        self.at_mlp = at_mlp.to(sd.dtype) + self.at_mlp
        self.directions.append(direction)
        self.amounts.append((run.projections - self.constant).to(sd.dtype).mul_(scaled).sum(-1) / direction.shape[1])

    def write(self, into: Float[Tensor, "destination row d_model"], rows: Int[Tensor, " row"]) -> None:
        """Write the gradient at each head's q, k and v input, and last that at the MLP's input, at these rows."""
        assert isinstance(self.at_projections, Tensor) and isinstance(self.at_mlp, Tensor)
        block = self.block
        weights = [for_each_head(p.weight.unflatten(0, (-1, block.d_head)), self.n_heads, 0) for p in block.ports]
        through = self.norm.centre(torch.cat(weights).to(into.dtype).mul_(self.norm.gain))
        torch.bmm(self.at_projections[rows].transpose(0, 1), through, out=into[:-1])
        if not self.relp:
            amounts = torch.stack(self.amounts, 2)[rows]
            into[:-1].transpose(0, 1).baddbmm_(amounts, torch.stack(self.directions, 1)[rows], alpha=-1)
        into[-1] = self.at_mlp[rows]


class FastEdgeAttribution(FastAttribution):
    def __init__(self, engine: Engine, batch: PromptBatch, objective: Objective, folds: Folds, places: Places) -> None:
        super().__init__(engine, batch, objective, folds, places)
        assert isinstance(batch.graph, EdgeGraph)
        network = self.network
        self.graph = batch.graph
        self.engine = engine

        ablated = batch.replacements
        self.tree = tree = PrefixTree(batch.sequences, [ablated.rows, self.group])
        scored = batch.target.pick(tree.of)
        self.cells = tree.changed(ablated.unchanged, scored)
        self.scored_rows = network.upload(np.searchsorted(self.cells, scored))
        self._ablated_rows = network.upload(tree.pick(ablated.rows)[self.cells])
        self._full_rows = network.upload(tree.pick(self.full.rows)[self.cells])
        self.attention = ChangedCellsAttention(network, tree, self.cells, self.full)
        # The gradients and the changes are laid out group by group, so that each group is a slice.
        group = tree.pick(self.group)[self.cells]
        order = np.argsort(group, kind="stable")
        self.grouped_rows = network.upload(order)
        self.groups = list(starmap(slice, pairwise(np.searchsorted(group[order], np.arange(self.n_groups + 1)))))

    def by_group(self) -> Float[Tensor, "group edge"]:
        network = self.network
        graph = self.graph
        alphas = self.objective.alphas
        sums = torch.zeros(self.n_groups, len(graph), dtype=self.dtype, device=network.device)
        at_once = 1 if network.norms_attention else STEPS_AT_ONCE
        for start in range(0, len(alphas), at_once):
            blocks = [BlockGradients(self.engine, layer, self.objective.relp) for layer in range(graph.n_layers)]
            at_logits = torch.zeros(len(self.cells), network.d_model, dtype=self.dtype, device=network.device)
            for alpha in alphas[start : start + at_once]:
                written = self._step(alpha, blocks, at_logits)
            changes = self._changes(written)
            gradients = self.cache.scratch("gradients", (3 * network.n_heads + 1, *at_logits.shape), at_logits)
            for index, block in enumerate(blocks):
                block.write(gradients, self.grouped_rows)
                self._add_scores(sums, gradients[:-1], graph.head_destinations(index).start, changes)
                self._add_scores(sums, gradients[-1:], graph.mlp_destination(index), changes)
            self._add_scores(sums, at_logits[None, self.grouped_rows], len(graph.destinations) - 1, changes)
        return sums

    def _add_scores(self, sums: Tensor, gradients: Tensor, first: int, changes: Tensor) -> None:
        """Add the scores of the edges into some destinations, from `first` on, which read the same sources."""
        reach = int(self.graph.reach[first])
        start = int(self.graph.first_edge[first])
        for of_group, rows in zip(sums, self.groups, strict=True):
            scores = gradients[:, rows].flatten(1) @ changes[:reach, rows].flatten(1).T
            of_group[start : start + scores.numel()] += scores.flatten()

    def _ablated_and_full(self, site: Site, rows: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Return a site's ablated values at the cells that are run, and its outputs there in the full run."""
        ablated = self.batch.replacements.values[site].index_select(0, self._ablated_rows[rows])
        return ablated, self.full.outputs.values[site].index_select(0, self._full_rows[rows])

    def _step(self, alpha: float, blocks: Sequence[BlockGradients], at_logits: Rows) -> list[Rows]:
        """Add one run's gradients to the sums, and return what each block's heads wrote in it."""
        embedded = torch.lerp(*self._ablated_and_full(EMBEDDING), alpha)
        stream = self.network.add_positions(embedded, self.tree.position[self.cells]).requires_grad_()
        with torch.enable_grad():
            runs, mlp_inputs, final = self._forward(stream)
            inputs = [final, *(run.projections for run in runs), *mlp_inputs]
            at_final, *gradients = torch.autograd.grad(self.gain(final), inputs)
        at_logits.index_add_(0, self.scored_rows, at_final.to(self.dtype))
        # The last MLP ran only at the scored cells.
        gradients[-1] = torch.zeros_like(stream).index_add_(0, self.scored_rows, gradients[-1])
        for index, (block, run) in enumerate(zip(blocks, runs, strict=True)):
            block.add(run, gradients[index], gradients[len(runs) + index])
        return [run.written.detach() for run in runs]

    def _forward(self, stream: Rows) -> tuple[list[BlockRun], list[Rows], Rows]:
        """Return each block's part, each MLP's input, and the final stream at the scored cells."""
        network = self.network
        runs = []
        mlp_inputs = []

        def mlp(block: Block, x: Rows) -> Rows:
            # A view has a gradient of its own, without that of the stream which passes the MLP by.
            mlp_inputs.append(x.view_as(x))
            return block.mlp(mlp_inputs[-1])

        rotations = network.rotations(self.tree.position[self.cells])
        for index, (block, rotation) in enumerate(zip(network.blocks, rotations, strict=True)):
            projections = _projections(block, block.norm1(stream), network.n_heads)
            # Rotating writes in place.
            parts = (each if rotation is None else each.clone() for each in projections.chunk(3, dim=1))
            q, k, v = (block.norm_and_rotate(*each, rotation) for each in zip(block.ports, parts, strict=True))
            z = self.attention(index, q, k, v)
            written = block.o(z.flatten(1))
            runs.append(BlockRun(stream, projections, written))
            rows = self.scored_rows if block is network.blocks[-1] else slice(None)
            stream = block.forward(stream[rows], written[rows], mlp=partial(mlp, block)).stream
        return runs, mlp_inputs, stream

    def _changes(self, written: Sequence[Rows]) -> Float[Tensor, "source row d_model"]:
        """Return what each source adds to a destination's input, per unit of its edge's mask, group by group."""
        graph = self.graph

        def change(site: Site) -> Tensor:
            ablated, full = self._ablated_and_full(site, self.grouped_rows)
            return full.to(self.dtype) - ablated

        embedding = change(EMBEDDING)
        changes = self.cache.scratch("changes", (len(graph.sources), *embedding.shape), embedding)
        changes[0] = embedding
        for index, block in enumerate(self.network.blocks):
            changes[graph.mlp_source(index)] = change(block.mlp_site)
            heads = changes[graph.head_sources(index)]
            z = change(block.heads_site).unflatten(1, (-1, block.d_head))
            torch.bmm(z.transpose(0, 1), block.w_o.to(self.dtype), out=heads)
            if block.post_norm1 is not None:
                norm = Norm(self.engine.model, self.engine.model.bridge.blocks[index].ln1_post)
                direction, sd = norm.standardised(written[index][self.grouped_rows])
                norm.centre(heads)
                if not self.objective.relp:
                    heads -= direction * (heads * direction).mean(-1, keepdim=True)
                heads *= norm.gain / sd
        return changes


def _projections(block: Block, x: Rows, n_heads: int) -> ByPort:
    by_port = [port(x).unflatten(1, (-1, block.d_head)) for port in block.ports]
    return torch.cat([for_each_head(each, n_heads, 1) for each in by_port], 1)
