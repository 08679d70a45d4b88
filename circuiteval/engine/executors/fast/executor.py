"""The fast executor for heads and MLPs, which sends each intervention down the cheapest exact path.

1. Restored runs, and the empty run where only the target is read, stack into a few products.
2. Any other starts from a cached base run (`base`), and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the blocks together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import Graph, Selection
from circuiteval.engine.batch import Activations, PromptBatch
from circuiteval.engine.batching import padded
from circuiteval.engine.executors.fast.base import BatchJob, EmptyRun, FastBase, ablated_streams
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together
from circuiteval.engine.executors.fast.plan import by_layer, plan
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.network import Network, Patch
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.target import Readouts


class FastExecutor(FastBase):
    def supports(self, graph: Graph) -> bool:
        """Tell whether the graph's sites are every layer's heads, with or without every MLP."""
        return graph.sites in (self.network.head_sites, self.network.node_sites)

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self, batch, readout)
        by_kind: dict[RunKind, list[Intervention]] = {kind: [] for kind in RunKind}
        for intervention in interventions:
            restores_nothing = intervention == EMPTY and not job.every_token
            by_kind[RunKind.RESTORED if restores_nothing else intervention.kind].append(intervention)
        read = dict(job.restored(by_kind.pop(RunKind.RESTORED)))
        for alike in by_kind.values():
            read.update(job.live(alike))
        return [read[intervention] for intervention in interventions]


class _Job(BatchJob):
    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        if not interventions:
            return
        sets = [intervention.selection for intervention in interventions]
        full = self.full.outputs if any(sets) else None
        for which, streams in restored_streams(self.network, self.batch, full, sets):
            yield from zip([interventions[i] for i in which], self.score(streams), strict=True)

    def live(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """Run interventions that are all knockouts, or all circuit-only."""
        if not interventions:
            return
        network = self.network
        batch = self.batch
        replacements = self.full.outputs if interventions == [FULL] else batch.replacements
        base = self.full if interventions[0].kind is RunKind.KNOCKOUT else self._empty(replacements)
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

    def _empty(self, replacements: Activations) -> EmptyRun:
        key = ("empty", self.batch.sequences, replacements.serial)
        return self.cache.get(key, lambda: EmptyRun(self.network, self.batch.sequences, replacements))


def restored_streams(
    network: Network, batch: PromptBatch, full: Activations | None, sets: Sequence[Selection | None]
) -> Iterator[tuple[list[int], Float[Tensor, "set prompt d_model"]]]:
    """Yield the indices of some sets with their restored runs' final streams, a stack at a time.

    No head reads anything, so only the target's position matters. Empty sets need no `full`.
    """
    target = batch.target
    prompts = np.arange(len(batch.items))
    depth = len(network.blocks)
    tokens = target.pick(padded(batch.sequences))
    empty = ablated_streams(network, tokens, target.positions, target.pick(batch.replacements.rows), batch.replacements)
    selected = np.stack([batch.selected(each, prompts, target.positions) for each in sets], axis=1)
    masks = by_layer(network, selected)  # [layer, prompt, set, node]
    touched = masks.any(axis=(1, 3))
    first = np.where(touched.any(axis=0), touched.argmax(axis=0), depth)  # each set's first layer
    order = np.argsort(first, kind="stable")
    active = order[first[order] < depth]
    idle = order[first[order] == depth]
    if len(idle):
        yield idle.tolist(), empty.streams[-1].expand(len(idle), -1, -1)
    if not len(active):
        return

    assert full is not None
    ablated = batch.at_target(batch.replacements)
    clean = batch.at_target(full)
    # What restoring each head adds to the stream, and then what the ablated heads add: [prompt, head + 1, d_model].
    additions = []
    written_rows = network.upload(empty.written_rows)
    for block, written in zip(network.blocks, empty.written, strict=True):
        change = (clean[block.heads_site] - ablated[block.heads_site]).unflatten(1, (network.n_heads, -1))
        additions.append(torch.cat([torch.einsum("phk,hkd->phd", change, block.w_o), written[written_rows, None]], 1))
    for stack in np.array_split(active, min(len(active), -(-len(active) * len(prompts) // network.at_once))):
        chosen = network.upload(masks[:, :, stack])
        weights = chosen.to(network.dtype)
        weights[..., -1] = 1
        stream = empty.streams[first[stack[0]]][:, None].expand(-1, len(stack), -1)
        for i in range(first[stack[0]], depth):
            block = network.blocks[i]
            # A stack may have a few rows more than `at_once`, which isn't worth a split.
            mlp: Tensor | Patch = partial(block.mlp, at_once=2 * network.at_once)
            if block.mlp_site in ablated:
                mlp = torch.where(chosen[i, ..., -1:], clean[block.mlp_site][:, None], ablated[block.mlp_site][:, None])
            stream = block.forward(stream, torch.bmm(weights[i], additions[i]), mlp=mlp, in_place=True).stream
        yield stack.tolist(), stream.transpose(0, 1)
