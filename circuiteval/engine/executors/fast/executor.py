"""The fast executor for heads and MLPs, which sends each intervention down the cheapest exact path.

1. Restored runs, and the empty run where only the target is read, stack into a few products.
2. Any other starts from a cached base run (`base`), and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the blocks together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from circuiteval.circuits import Graph
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.fast.base import BatchJob, EmptyRun, FastBase
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together, by_layer, plan
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.network import Patch
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.target import Readouts


class FastExecutor(FastBase):
    def supports(self, graph: Graph) -> bool:
        """Tell whether the graph's sites are every layer's heads, with or without every MLP."""
        return graph.sites in (self.network.head_sites, self.network.node_sites)

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self, batch, readout)
        by_kind = defaultdict(list)
        for each in interventions:
            by_kind[RunKind.RESTORED if each == EMPTY and not job.every_token else each.kind].append(each)
        read: dict[Intervention, Readouts] = {}
        for kind, alike in by_kind.items():
            read.update(job.restored(alike) if kind is RunKind.RESTORED else job.live(alike))
        return [read[intervention] for intervention in interventions]


class _Job(BatchJob):
    def live(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """Run interventions that are all knockouts, or all circuit-only."""
        network = self.network
        batch = self.batch
        replacements = self.full.outputs if interventions == [FULL] else batch.replacements
        knockouts = interventions[0].kind is RunKind.KNOCKOUT
        base = self.full if knockouts else self.cache.get(("empty", batch.sequences, replacements.serial), self._empty)
        names = sorted({name for each in interventions if each.selection for name in each.selection.position_names})
        tree = PrefixTree(batch.sequences, [replacements.rows, *(batch.is_named((name,)) for name in names)])
        shared = SharedState(network, tree, base, replacements)
        scored = self.target.pick(tree.of)
        read = np.full(len(tree), self.every_token)
        read[scored] = True
        base_nll = self.base_nll(base) if self.every_token else None

        waiting: dict[Intervention, LiveRun] = {}
        for intervention in interventions:
            waiting[intervention] = LiveRun(shared, plan(network, batch, tree, intervention, read))
            waiting_rows = sum(run.typical_rows for run in waiting.values())
            if waiting_rows < 2 * network.at_once and intervention != interventions[-1]:
                continue
            advance_together(network, list(waiting.values()))
            finals = torch.stack([run.stream_at(len(network.blocks), scored) for run in waiting.values()])
            for (done, run), final, readouts in zip(waiting.items(), finals, self.score(finals), strict=True):
                if self.every_token:
                    rows = np.full(len(tree), -1)
                    rows[run.cells] = np.arange(len(run.cells))
                    readouts["token_nll"] = self.token_nll(run.stream, rows[tree.of], final, base_nll)
                yield done, readouts
            waiting.clear()

    def _empty(self) -> EmptyRun:
        replacements = self.batch.replacements
        tree = PrefixTree(self.batch.sequences, [replacements.rows])
        # Cells that agree in token, position and ablated values are equal, whatever came before them.
        cells = np.stack([tree.pick(tree.tokens), tree.position, tree.pick(replacements.rows)])
        distinct, rows = np.unique(cells, axis=1, return_inverse=True)
        return EmptyRun(self.network, replacements, distinct, rows.reshape(-1)[tree.of])

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """Run restored runs, a stack at a time. No head reads anything, so only the target's position matters."""
        network = self.network
        batch = self.batch
        target = self.target
        scored = np.arange(len(target.positions))
        depth = len(network.blocks)
        cells = np.stack([target.pick(padded(batch.sequences)), target.positions, target.pick(batch.replacements.rows)])
        empty = EmptyRun(network, batch.replacements, cells, scored)
        where = target.sequences, target.positions
        selected = np.stack([batch.selected(each.selection, *where) for each in interventions], 1)
        masks = by_layer(network, selected)  # [layer, prompt, run, node]
        touched = masks.any(axis=(1, 3))
        first = np.where(touched.any(axis=0), touched.argmax(axis=0), depth)  # each run's first layer
        order = np.argsort(first, kind="stable")
        if idle := [interventions[i] for i in order[first[order] == depth]]:
            yield from zip(idle, self.score(empty.streams[-1].expand(len(idle), -1, -1)), strict=True)
        if not len(active := order[first[order] < depth]):
            return

        clean = batch.at_target(self.full.outputs)
        ablated = batch.at_target(batch.replacements)
        # What restoring each head adds to the stream, and then what the ablated heads add: [prompt, head + 1, d_model].
        additions = []
        rows = network.upload(empty.written_rows)
        for block, written in zip(network.blocks, empty.written, strict=True):
            change = (clean[block.heads_site] - ablated[block.heads_site]).unflatten(1, (network.n_heads, -1))
            additions.append(torch.cat([torch.einsum("phk,hkd->phd", change, block.w_o), written[rows, None]], 1))
        for stack in np.array_split(active, min(len(active), -(-len(active) * len(scored) // network.at_once))):
            chosen = network.upload(masks[:, :, stack])
            weights = chosen.to(network.dtype)
            weights[..., -1] = 1
            stream = empty.streams[first[stack[0]]][:, None].expand(-1, len(stack), -1)
            for i in range(first[stack[0]], depth):
                block = network.blocks[i]
                # A stack may have a few rows more than `at_once`, which isn't worth a split.
                mlp: Tensor | Patch = partial(block.mlp, at_once=2 * network.at_once)
                if (site := block.mlp_site) in ablated:
                    mlp = torch.where(chosen[i, ..., -1:], clean[site][:, None], ablated[site][:, None])
                stream = block.forward(stream, torch.bmm(weights[i], additions[i]), mlp=mlp, in_place=True).stream
            yield from zip([interventions[i] for i in stack], self.score(stream.transpose(0, 1)), strict=True)
