"""Sends each intervention on edges down the cheapest exact path.

1. In a restored run only the edges into the logits matter, so it is one sum at the last position.
2. A circuit-only run or a knockout gets a `plan` of where each node is needed, and computes only there (`live`).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.edges.empty import EmptyEdgeRun
from circuiteval.engine.executors.edges.live import LiveEdgeRun
from circuiteval.engine.executors.edges.plan import Extent, plan
from circuiteval.engine.executors.edges.shared import SharedState
from circuiteval.engine.executors.fast.base import FullRun
from circuiteval.engine.executors.fast.job import BatchJob
from circuiteval.engine.executors.fast.network import Network, normed
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.readout import Readouts
from circuiteval.prompts import Tokens


class FastEdgeExecutor:
    name = "fast"

    def __init__(self, network: Network, cache: ByteCache) -> None:
        self.network, self.cache = network, cache

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        return self.full(sequences, keep).outputs

    def full(self, sequences: Sequence[Tokens], keep: bool = True) -> FullRun:
        make = partial(FullRun, self.network, sequences, mlps=True, whole=False, embedding=True)
        return self.cache.get(("full edges", tuple(sequences)), make) if keep else make()

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self.network, self.cache, batch, readout, partial(self.full, batch.sequences))
        read = dict(
            job.restored([e for e in interventions if e.kind is RunKind.RESTORED or (e == EMPTY and not job.every)])
        )
        for each in interventions:
            if each not in read:
                read[each] = job.untouched() if each == FULL else job.live(each)
        return [read[each] for each in interventions]


class _Job(BatchJob):
    @property
    def every(self) -> bool:
        return ReadoutLevel.TOKENS in self.readout

    @property
    def graph(self) -> EdgeGraph:
        assert isinstance(self.batch.graph, EdgeGraph)
        return self.batch.graph

    @cached_property
    def shared(self) -> SharedState:
        replacements = self.batch.replacements
        empty = self.cache.get(("empty edges", replacements.serial), partial(EmptyEdgeRun, self.network, replacements))
        return SharedState(self.network, self.cache, self.batch, empty)

    @cached_property
    def full_nll(self) -> Tensor:
        return self.token_nll(self.full.streams[-1], self.full.slot, self.last(self.full))

    def mask_of(self, intervention: Intervention) -> np.ndarray:
        return (self.graph.select([]) if intervention.selection is None else intervention.selection).mask

    def untouched(self) -> Readouts:
        (readouts,) = self.read(self.last(self.full)[None])
        return readouts | {"token_nll": self.full_nll} if self.every else readouts

    def live(self, intervention: Intervention) -> Readouts:
        shared, extent = self.shared, Extent.EVERYWHERE if self.every else Extent.LAST
        planned = plan(self.graph, self.mask_of(intervention), intervention.kind is RunKind.KNOCKOUT, extent)
        stream = LiveEdgeRun(shared, planned).final_stream()
        rows = np.full(len(shared.tree), -1)
        rows[shared.regions[extent].cells] = np.arange(len(stream))
        last = stream[self.network.index(rows[shared.tree.last])]
        (readouts,) = self.read(last[None])
        if self.every:
            known = self.full_nll if len(stream) < len(rows) else None
            readouts["token_nll"] = self.token_nll(stream, rows[shared.tree.of], last, known)
        return readouts

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        if not interventions:
            return
        network, graph, last, width = self.network, self.graph, self.batch.lengths - 1, self.network.z_width

        def at_last(activations: NodeActivations) -> Tensor:
            return activations.values[:, network.index(activations.rows[np.arange(len(last)), last])]

        into_logits = np.stack([self.mask_of(each)[graph.first_edge[-1] :] for each in interventions])
        ablated = at_last(self.batch.replacements)
        clean = at_last(self.full.outputs) if into_logits.any() else ablated
        at_once = max(1, network.at_once // len(last))
        for start in range(0, len(interventions), at_once):
            kept = network.index(into_logits[start : start + at_once, None])  # [set, 1, source]
            streams = network.placed(torch.where(kept[..., :1], clean[-1, :, width:], ablated[-1, :, width:]), last)
            for i, layer in enumerate(network.layers):
                heads = kept[..., graph.head_sources(i)].repeat_interleave(network.d_head, dim=-1)
                streams += normed(
                    layer.post_norm1, layer.o(torch.where(heads, clean[i, :, :width], ablated[i, :, :width]))
                )
                streams += torch.where(kept[..., graph.mlp_source(i), None], clean[i, :, width:], ablated[i, :, width:])
            yield from zip(interventions[start : start + at_once], self.read(streams), strict=True)
