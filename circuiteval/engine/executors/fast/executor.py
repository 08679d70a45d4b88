"""Sends each intervention down the cheapest exact path.

1. Restored runs, and the empty run where only its last token is read, stack into a few products (`restored`).
2. Any other starts from a cached base run (`base`), and gets a `plan` of the cells in which it differs from that.
3. Planned runs wait until they have enough rows for a large product, then go through the layers together (`live`).
4. For LD alone, only the answers' columns of the unembedding are multiplied.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.live import LiveRun, SharedState, advance_together
from circuiteval.engine.executors.fast.network import Network, Rows
from circuiteval.engine.executors.fast.plan import plan
from circuiteval.engine.executors.fast.restored import restored_streams
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.engine.readout import UNEMBEDDED_AT_ONCE, LogitReader, Readouts, log_softmax
from circuiteval.models.model import Model
from circuiteval.prompts import Tokens


class FastExecutor:
    name = "fast"

    def __init__(self, model: Model, cache: ByteCache) -> None:
        self.network = Network(model)
        self.cache = cache

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        return (self.full(sequences, mlps) if keep else FullRun(self.network, sequences, mlps, whole=False)).outputs

    def full(self, sequences: Sequence[Tokens], mlps: bool) -> FullRun:
        return self.cache.get(("full", tuple(sequences), mlps), lambda: FullRun(self.network, sequences, mlps))

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        job = _Job(self, batch, readout)
        by_kind: dict[RunKind, list[Intervention]] = {kind: [] for kind in RunKind}
        for intervention in interventions:
            last_only = intervention == EMPTY and ReadoutLevel.TOKENS not in readout
            by_kind[RunKind.RESTORED if last_only else intervention.kind].append(intervention)
        read = dict(job.restored(by_kind.pop(RunKind.RESTORED)))
        for alike in by_kind.values():
            read.update(job.live(alike))
        return [read[intervention] for intervention in interventions]


class _Job:
    """One call on one batch. It holds on to the full run, which the cache may be too small to keep."""

    def __init__(self, executor: FastExecutor, batch: PromptBatch, readout: ReadoutLevel) -> None:
        self.executor, self.network, self.batch, self.readout = executor, executor.network, batch, readout
        self.reader = LogitReader(batch.items, self.network.device)
        self.answer_columns = self.network.unembed.rows(self.network.index(self.reader.columns))

    @cached_property
    def full(self) -> FullRun:
        return self.executor.full(self.batch.sequences, self.batch.graph.mlps)

    @cached_property
    def full_logprobs(self) -> Float[Tensor, "prompt vocabulary"]:
        key = ("logprobs", self.batch.sequences)
        return self.executor.cache.get(key, lambda: log_softmax(self.network.logits(self._last(self.full))))

    def restored(self, interventions: list[Intervention]) -> Iterator[tuple[Intervention, Readouts]]:
        if not interventions:
            return
        sets = [intervention.selection for intervention in interventions]
        full = self.full.outputs if any(sets) else None
        for which, streams in restored_streams(self.network, self.batch, full, sets):
            yield from zip([interventions[i] for i in which], self._read(streams), strict=True)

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
        base_nll = self._token_nll(base.streams[-1], base.slot, self._last(base)) if every_token else None

        waiting: dict[Intervention, LiveRun] = {}
        for intervention in interventions:
            waiting[intervention] = LiveRun(shared, plan(batch, tree, intervention, read))
            rows = sum(run.typical_rows for run in waiting.values())
            if rows < 2 * network.at_once and intervention != interventions[-1]:
                continue
            advance_together(network, list(waiting.values()))
            last = torch.stack([run.stream_at(len(network.layers), tree.last) for run in waiting.values()])
            for (done, run), stream, readouts in zip(waiting.items(), last, self._read(last), strict=True):
                if every_token:
                    slot = np.full(len(tree), -1)
                    slot[run.cells] = np.arange(len(run.cells))
                    readouts["token_nll"] = self._token_nll(run.stream, slot[tree.of], stream, base_nll)
                yield done, readouts
            waiting.clear()

    def _empty(self, replacements: NodeActivations) -> EmptyRun:
        key = ("empty", self.batch.sequences, replacements.serial)
        return self.executor.cache.get(key, lambda: EmptyRun(self.network, self.batch.sequences, replacements))

    def _last(self, base: FullRun | EmptyRun) -> Rows:
        return base.streams[-1][self.network.index(base.slot[:, -1])]

    def _token_nll(self, stream: Rows, rows: np.ndarray, last: Rows, known: Tensor | None = None) -> Tensor:
        logits = self.network.logits
        return self.reader.token_nll(lambda part: logits(stream[part]), rows, logits(last), known)

    def _read(self, streams: Float[Tensor, "run prompt d_model"]) -> list[Readouts]:
        """The readouts of final streams at the last position."""
        if self.readout == ReadoutLevel.LD:
            lds = self.reader.ld_from_columns(self.answer_columns(self.network.final_norm(streams)))
            return [{"ld": ld} for ld in lds]
        parts = map(self.network.logits, streams.split(max(1, UNEMBEDDED_AT_ONCE // streams.shape[1])))
        return [self.reader.read(logits, self.readout, lambda: self.full_logprobs) for part in parts for logits in part]
