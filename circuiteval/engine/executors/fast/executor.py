"""The fast executor for heads, MLPs and neurons, which sends each intervention down the cheapest exact path.

1. Without neurons, restored runs, and the empty run where only the target is read, stack into a few products.
2. Any other starts from one of the cached `base_runs`, and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the blocks together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from circuiteval.circuits import HEADS, MLPS, NEURONS, Graph
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.fast.base import BatchJob, FastBase
from circuiteval.engine.executors.fast.base_runs import EmptyNeuronRun, EmptyRun
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together
from circuiteval.engine.executors.fast.plan import plan
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.network import Network, Patch
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.target import Readouts


class FastExecutor(FastBase):
    def supports(self, graph: Graph) -> bool:
        """Tell whether the graph's sites are of the kinds that a block has."""
        return graph.kinds in ((HEADS,), (HEADS, MLPS), (NEURONS,), (HEADS, NEURONS))

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self, batch, readout)
        stacks = NEURONS not in batch.graph.kinds
        by_kind = defaultdict(list)
        for each in interventions:
            by_kind[RunKind.RESTORED if stacks and each == EMPTY and not job.every_token else each.kind].append(each)
        read: dict[Intervention, Readouts] = {}
        for kind, alike in by_kind.items():
            read.update(job.restored(alike) if stacks and kind is RunKind.RESTORED else job.live(alike))
        return [read[intervention] for intervention in interventions]


class _Job(BatchJob):
    def live(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """Run interventions that are all of one kind."""
        network = self.network
        batch = self.batch
        replacements = self.full.outputs if interventions == [FULL] else batch.replacements
        kind = interventions[0].kind
        key = ("empty", batch.sequences, replacements.serial)
        base = self.full if kind is RunKind.KNOCKOUT else self.cache.get(key, self._empty)
        names = sorted({name for each in interventions if each.selection for name in each.selection.position_names})
        tree = PrefixTree(batch.sequences, [replacements.rows, *(batch.is_named((name,)) for name in names)])
        shared = SharedState(network, tree, base, replacements, self.full if kind is RunKind.RESTORED else None)
        scored = self.target.pick(tree.of)
        read = np.full(len(tree), self.every_token)
        read[scored] = True
        base_nll = self.base_nll(base) if self.every_token else None

        waiting: dict[Intervention, LiveRun] = {}
        for intervention in interventions:
            waiting[intervention] = LiveRun(shared, plan(batch, tree, intervention, read))
            waiting_rows = sum(run.typical_rows for run in waiting.values())
            if waiting_rows < 2 * self.at_once and intervention != interventions[-1]:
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

    def _empty(self) -> EmptyRun | EmptyNeuronRun:
        replacements = self.batch.replacements
        if HEADS not in self.batch.graph.kinds:
            return EmptyNeuronRun(self.network, self.batch.sequences, replacements, self.unchanged_beginning)
        tree = PrefixTree(self.batch.sequences, [replacements.rows])
        # Cells that agree in token, position and ablated values are equal, whatever came before them.
        cells = np.stack([tree.position, tree.pick(tree.tokens), tree.pick(replacements.rows)])
        distinct, rows = np.unique(cells, axis=1, return_inverse=True)
        return EmptyRun(self.network, replacements, distinct, rows.reshape(-1)[tree.of], self.unchanged_beginning)

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """Run restored runs, a stack at a time. No head reads anything, so only the target's position matters."""
        network = self.network
        batch = self.batch
        target = self.target
        scored = np.arange(len(target.positions))
        depth = len(network.blocks)
        cells = np.stack([target.positions, target.pick(padded(batch.sequences)), target.pick(batch.replacements.rows)])
        empty = EmptyRun(network, batch.replacements, cells, scored)
        where = target.sequences, target.positions
        selected = np.stack([batch.selected(each.selection, *where) for each in interventions], 1)
        masks = _by_layer(network, selected)  # [layer, prompt, run, node]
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
        for stack in np.array_split(active, min(len(active), -(-len(active) * len(scored) // self.at_once))):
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


def _by_layer(
    network: Network, selected: Bool[np.ndarray, "*where component"]
) -> Bool[np.ndarray, "layer *where node"]:
    """Split a selection's marks by layer. The last node is the MLP, which is unmarked if it isn't in the graph."""
    nodes = np.moveaxis(selected.reshape(*selected.shape[:-1], len(network.blocks), -1), -2, 0)
    marks = np.zeros((*nodes.shape[:-1], network.n_heads + 1), dtype=bool)
    marks[..., : nodes.shape[-1]] = nodes
    return marks
