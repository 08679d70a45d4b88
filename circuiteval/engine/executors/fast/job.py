"""What one call of a fast executor on one batch needs, for nodes and for edges: the full run, and the readouts."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.network import Network, Rows
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.readout import UNEMBEDDED_AT_ONCE, LogitReader, Readouts, log_softmax


class BatchJob:
    """It holds on to the full run, which the cache may be too small to keep."""

    def __init__(
        self, network: Network, cache: ByteCache, batch: PromptBatch, readout: ReadoutLevel, full: Callable[[], FullRun]
    ) -> None:
        self.network, self.cache, self.batch, self.readout, self._full = network, cache, batch, readout, full
        self.reader = LogitReader(batch.items, network.device)
        self.answer_columns = network.unembed.rows(network.index(self.reader.columns))

    @cached_property
    def full(self) -> FullRun:
        return self._full()

    @cached_property
    def full_logprobs(self) -> Float[Tensor, "prompt vocabulary"]:
        key = ("logprobs", self.batch.sequences)
        return self.cache.get(key, lambda: log_softmax(self.network.logits(self.last(self.full))))

    def last(self, base: FullRun | EmptyRun) -> Rows:
        return base.streams[-1][self.network.index(base.slot[:, -1])]

    def token_nll(self, stream: Rows, rows: np.ndarray, last: Rows, known: Tensor | None = None) -> Tensor:
        logits = self.network.logits
        return self.reader.token_nll(lambda part: logits(stream[part]), rows, logits(last), known)

    def read(self, streams: Float[Tensor, "run prompt d_model"]) -> list[Readouts]:
        """The readouts of final streams at the last position."""
        if self.readout == ReadoutLevel.LD:
            return [{"ld": ld} for ld in self.reader.ld_from_columns(self.network.logits(streams, self.answer_columns))]
        parts = map(self.network.logits, streams.split(max(1, UNEMBEDDED_AT_ONCE // streams.shape[1])))
        return [self.reader.read(logits, self.readout, lambda: self.full_logprobs) for part in parts for logits in part]
