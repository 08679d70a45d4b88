"""The fast executor for edges, which sends each intervention down the cheapest exact path.

1. In a restored run only the edges into the logits matter, so it is one sum at the target's position.
2. A circuit-only run or a knockout works out where each node is needed, and computes only there (`live`).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Graph, Site
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.executors.edges.live import LiveEdgeRun
from circuiteval.engine.executors.edges.shared import EmptyEdgeRun, Extent, SharedEdgeState
from circuiteval.engine.executors.fast.base import BatchJob, FastBase
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import Readouts


class FastEdgeExecutor(FastBase):
    whole = False

    def supports(self, graph: Graph) -> bool:
        """Tell whether the graph's sources are the token embedding, the heads and the MLPs."""
        return graph.sites == (EMBEDDING, *self.network.node_sites)

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self, batch, readout)
        sums = [e for e in interventions if e.kind is RunKind.RESTORED or (e == EMPTY and not job.every_token)]
        read = dict(job.restored(sums)) if sums else {}
        for each in interventions:
            if each not in read:
                read[each] = job.untouched() if each == FULL else job.live(each)
        return [read[each] for each in interventions]


class _Job(BatchJob):
    def __init__(self, executor: FastBase, batch: PromptBatch, readout: ReadoutLevel) -> None:
        super().__init__(executor, batch, readout)
        self._shared: dict[tuple[str, ...], SharedEdgeState] = {}

    @property
    def graph(self) -> EdgeGraph:
        assert isinstance(self.batch.graph, EdgeGraph)
        return self.batch.graph

    @cached_property
    def empty(self) -> EmptyEdgeRun:
        replacements = self.batch.replacements
        key = ("empty edges", replacements.serial)
        return self.cache.get(key, lambda: EmptyEdgeRun(self.network, replacements, self.unchanged_beginning))

    @cached_property
    def full_nll(self) -> Tensor:
        return self.base_nll(self.full)

    def untouched(self) -> Readouts:
        (readouts,) = self.score(self.scored_stream(self.full)[None])
        return readouts | {"token_nll": self.full_nll} if self.every_token else readouts

    def live(self, intervention: Intervention) -> Readouts:
        selection = intervention.selection
        names = selection.position_names if selection else ()
        if names not in self._shared:
            self._shared[names] = SharedEdgeState(self.empty, self.cache, self.batch, names)
        shared = self._shared[names]
        extent = Extent.EVERYWHERE if self.every_token else Extent.SCORED
        knockout = intervention.kind is RunKind.KNOCKOUT
        stream = LiveEdgeRun(shared, self.graph, selection, knockout, extent).final_stream()
        rows = shared.regions[extent].row_of_cell[shared.tree.of]
        scored = self.network.take(stream, self.target.pick(rows))
        (readouts,) = self.score(scored[None])
        if self.every_token:
            known = self.full_nll if len(stream) < len(shared.tree) else None
            readouts["token_nll"] = self.token_nll(stream, rows, scored, known)
        return readouts

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        network = self.network
        graph = self.graph
        scored = self.target.sequences, self.target.positions
        placements = (self.batch.placement(each.selection, *scored) for each in interventions)
        into_logits = np.stack([each.selected(slice(graph.first_edge[-1], None)) for each in placements])
        ablated = self.batch.at_target(self.batch.replacements)
        clean = self.batch.at_target(self.full.outputs) if into_logits.any() else ablated

        def carried(site: Site, kept: Tensor) -> Tensor:
            clean_units, ablated_units = (each[site].unflatten(1, (site.units, -1)) for each in (clean, ablated))
            return torch.where(kept[..., None], clean_units, ablated_units).flatten(2)

        at_once = max(1, self.at_once // len(self.target.positions))
        for start in range(0, len(interventions), at_once):
            kept = network.upload(into_logits[start : start + at_once])  # [set, scored cell, source]
            streams = network.add_positions(carried(EMBEDDING, kept[..., :1]), self.target.positions)
            for i, block in enumerate(network.blocks):
                z = carried(block.heads_site, kept[..., graph.head_sources(i)])
                mlp = carried(block.mlp_site, kept[..., graph.mlp_source(i), None])
                streams = block.forward(streams, block.o(z), mlp=mlp, in_place=True).stream
            yield from zip(interventions[start : start + at_once], self.score(streams), strict=True)
