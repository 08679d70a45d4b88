"""Sends each intervention down the cheapest exact path.

1. Restored runs, and the empty run where only its last token is read, stack into a few products (`restored`).
2. Any other starts from a cached base run (`base`), and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the layers together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.job import BatchJob
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together
from circuiteval.engine.executors.fast.network import Network
from circuiteval.engine.executors.fast.plan import plan
from circuiteval.engine.executors.fast.restored import restored_streams
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.readout import Readouts
from circuiteval.prompts import Tokens


class FastExecutor:
    name = "fast"

    def __init__(self, network: Network, cache: ByteCache) -> None:
        self.network, self.cache = network, cache

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        return (self.full(sequences, mlps) if keep else FullRun(self.network, sequences, mlps, whole=False)).outputs

    def full(self, sequences: Sequence[Tokens], mlps: bool) -> FullRun:
        return self.cache.get(("full", tuple(sequences), mlps), lambda: FullRun(self.network, sequences, mlps))

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self.network, self.cache, batch, readout, partial(self.full, batch.sequences, batch.graph.mlps))
        by_kind: dict[RunKind, list[Intervention]] = {kind: [] for kind in RunKind}
        for intervention in interventions:
            last_only = intervention == EMPTY and ReadoutLevel.TOKENS not in readout
            by_kind[RunKind.RESTORED if last_only else intervention.kind].append(intervention)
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
            yield from zip([interventions[i] for i in which], self.read(streams), strict=True)

    def live(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        """For interventions of one kind."""
        if not interventions:
            return
        network, batch = self.network, self.batch
        replacements = self.full.outputs if interventions == [FULL] else batch.replacements
        base = self.full if interventions[0].kind is RunKind.KNOCKOUT else self._empty(replacements)
        names = sorted({name for each in interventions if each.selection for name in each.selection.position_names})
        tree = PrefixTree(batch.sequences, [replacements.rows, *(batch.place((name,)) for name in names)])
        shared = SharedState(network, tree, base, replacements)
        every_token = ReadoutLevel.TOKENS in self.readout
        read = np.full(len(tree), every_token)
        read[tree.last] = True
        base_nll = self.token_nll(base.streams[-1], base.slot, self.last(base)) if every_token else None

        waiting: dict[Intervention, LiveRun] = {}
        for intervention in interventions:
            waiting[intervention] = LiveRun(shared, plan(batch, tree, intervention, read))
            rows = sum(run.typical_rows for run in waiting.values())
            if rows < 2 * network.at_once and intervention != interventions[-1]:
                continue
            advance_together(network, list(waiting.values()))
            last = torch.stack([run.stream_at(len(network.layers), tree.last) for run in waiting.values()])
            for (done, run), stream, readouts in zip(waiting.items(), last, self.read(last), strict=True):
                if every_token:
                    slot = np.full(len(tree), -1)
                    slot[run.cells] = np.arange(len(run.cells))
                    readouts["token_nll"] = self.token_nll(run.stream, slot[tree.of], stream, base_nll)
                yield done, readouts
            waiting.clear()

    def _empty(self, replacements: NodeActivations) -> EmptyRun:
        key = ("empty", self.batch.sequences, replacements.serial)
        return self.cache.get(key, lambda: EmptyRun(self.network, self.batch.sequences, replacements))
