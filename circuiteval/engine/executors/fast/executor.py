"""The fast executor for heads and MLPs, which sends each intervention down the cheapest exact path.

1. Restored runs, and the empty run where only the target is read, stack into a few products (`restored`).
2. Any other starts from a cached base run (`base`), and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the blocks together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from circuiteval.circuits import Graph
from circuiteval.engine.batch import Activations, PromptBatch, Sites
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.job import BatchJob
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together
from circuiteval.engine.executors.fast.plan import plan
from circuiteval.engine.executors.fast.restored import restored_streams
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.network.network import Network
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.readout import Readouts
from circuiteval.prompts import Tokens


class FastExecutor:
    name = "fast"

    def __init__(self, network: Network, cache: ByteCache) -> None:
        self.network = network
        self.cache = cache

    def supports(self, graph: Graph) -> bool:
        """Tell whether the graph's sites are every layer's heads, with or without every MLP."""
        return graph.sites in (self.network.head_sites, self.network.node_sites)

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True) -> Activations:
        return (self._full(sequences, sites) if keep else FullRun(self.network, sequences, sites, whole=False)).outputs

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self.network, self.cache, batch, readout, partial(self._full, batch.sequences, batch.graph.sites))
        by_kind: dict[RunKind, list[Intervention]] = {kind: [] for kind in RunKind}
        for intervention in interventions:
            restores_nothing = intervention == EMPTY and not job.every_token
            by_kind[RunKind.RESTORED if restores_nothing else intervention.kind].append(intervention)
        read = dict(job.restored(by_kind.pop(RunKind.RESTORED)))
        for alike in by_kind.values():
            read.update(job.live(alike))
        return [read[intervention] for intervention in interventions]

    def _full(self, sequences: Sequence[Tokens], sites: Sites) -> FullRun:
        return self.cache.get(("full", tuple(sequences), sites), lambda: FullRun(self.network, sequences, sites))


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
