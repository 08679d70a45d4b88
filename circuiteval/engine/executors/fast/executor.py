"""Sends each intervention down the cheapest exact path."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from circuiteval.circuits.circuit import position_names
from circuiteval.engine.batch import Chunk, Outputs
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.live import LiveRun, Scene, advance_together
from circuiteval.engine.executors.fast.network import Network
from circuiteval.engine.executors.fast.plan import plan
from circuiteval.engine.executors.fast.restored import restored_streams
from circuiteval.engine.intervention import EMPTY, Detail, Intervention, Kind
from circuiteval.engine.prefix_tree import Cells
from circuiteval.engine.readout import UNEMBEDDED_AT_ONCE, Reader, log_softmax
from circuiteval.models.model import Model
from circuiteval.prompts.prompt_set import Tokens


class FastExecutor:
    name = "fast"

    def __init__(self, model: Model, cache: ByteCache) -> None:
        self.network = Network(model)
        self.cache = cache

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> Outputs:
        return (self.full(sequences, mlps) if keep else FullRun(self.network, sequences, mlps, whole=False)).outputs

    def full(self, sequences: Sequence[Tokens], mlps: bool) -> FullRun:
        return self.cache.get(("full", tuple(sequences), mlps), lambda: FullRun(self.network, sequences, mlps))

    def run(
        self, chunk: Chunk, fill: Outputs | None, interventions: Sequence[Intervention], detail: Detail
    ) -> list[dict[str, Tensor]]:
        job = _Job(self, chunk, fill, detail)
        by_kind: dict[Kind, list[Intervention]] = {kind: [] for kind in Kind}
        for intervention in interventions:
            last_only = intervention == EMPTY and Detail.TOKENS not in detail
            by_kind[Kind.RESTORED if last_only else intervention.kind].append(intervention)
        read = dict(job.restored(by_kind.pop(Kind.RESTORED)))
        for alike in by_kind.values():
            read.update(job.live(alike))
        return [read[intervention] for intervention in interventions]


class _Job:
    """One call on one chunk. It holds on to the full run, which the cache may be too small to keep."""

    def __init__(self, executor: FastExecutor, chunk: Chunk, fill: Outputs | None, detail: Detail) -> None:
        self.executor, self.network = executor, executor.network
        self.chunk, self.fill, self.detail = chunk, fill, detail
        self.reader = Reader(chunk.items, self.network.device)
        self.answer_columns = self.network.unembed.rows(self.network.index(self.reader.columns))

    @cached_property
    def full(self) -> FullRun:
        return self.executor.full(self.chunk.sequences, self.chunk.universe.mlps)

    @cached_property
    def full_logprobs(self) -> Tensor:
        def make() -> Tensor:
            return log_softmax(self.network.logits(self._last(self.full)))

        return self.executor.cache.get(("logprobs", self.chunk.sequences), make)

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, dict[str, Tensor]]]:
        if not interventions:
            return
        assert self.fill is not None
        sets = [intervention.sites for intervention in interventions]
        full = self.full.outputs if any(sets) else None
        for which, streams in restored_streams(self.network, self.chunk, self.fill, full, sets):
            yield from zip([interventions[i] for i in which], self._read(streams), strict=True)

    def live(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, dict[str, Tensor]]]:
        """For interventions of one kind."""
        if not interventions:
            return
        network, chunk = self.network, self.chunk
        fill = self.fill or self.full.outputs
        base = self.full if interventions[0].kind is Kind.KNOCKOUT else self._empty(fill)
        names = position_names(site for intervention in interventions for site in intervention.sites)
        cells = Cells(chunk.sequences, [fill.rows, *(chunk.place((name,)) for name in names)])
        scene = Scene(network, cells, base, fill)
        read = np.full(len(cells), Detail.TOKENS in self.detail)
        read[cells.last] = True
        base_nll = (
            self._token_nll(base.streams[-1], base.slot, self._last(base)) if Detail.TOKENS in self.detail else None
        )

        waiting: dict[Intervention, LiveRun] = {}
        for intervention in interventions:
            waiting[intervention] = LiveRun(scene, plan(chunk, cells, intervention, read))
            rows = sum(run.typical_rows for run in waiting.values())
            if rows < 2 * network.at_once and intervention != interventions[-1]:
                continue
            advance_together(network, list(waiting.values()))
            last = torch.stack([run.stream_at(len(network.layers), cells.last) for run in waiting.values()])
            for (done, run), stream, readouts in zip(waiting.items(), last, self._read(last), strict=True):
                if Detail.TOKENS in self.detail:
                    slot = np.full(len(cells), -1)
                    slot[run.cells] = np.arange(len(run.cells))
                    readouts["token_nll"] = self._token_nll(run.stream, slot[cells.of], stream, base_nll)
                yield done, readouts
            waiting.clear()

    def _empty(self, fill: Outputs) -> EmptyRun:
        return self.executor.cache.get(
            ("empty", self.chunk.sequences, fill.serial),
            lambda: EmptyRun(self.network, self.chunk.sequences, fill),
        )

    def _last(self, base: FullRun | EmptyRun) -> Tensor:
        return base.streams[-1][self.network.index(base.slot[:, -1])]

    def _token_nll(self, stream: Tensor, rows: np.ndarray, last: Tensor, known: Tensor | None = None) -> Tensor:
        logits = self.network.logits
        return self.reader.token_nll(lambda part: logits(stream[part]), rows, logits(last), known)

    def _read(self, streams: Tensor) -> list[dict[str, Tensor]]:
        """The readouts of final streams at the last position, [run, prompt, d_model]."""
        if self.detail == Detail.LD:
            lds = self.reader.ld_from_columns(self.answer_columns(self.network.final_norm(streams)))
            return [{"ld": ld} for ld in lds]
        together = max(1, UNEMBEDDED_AT_ONCE // streams.shape[1])
        return [
            self.reader.read(logits, self.detail, lambda: self.full_logprobs)
            for part in streams.split(together)
            for logits in self.network.logits(part)
        ]
