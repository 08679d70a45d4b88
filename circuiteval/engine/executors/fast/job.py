"""What one call of a fast executor on one batch needs, for nodes and for edges: the full run, and the readouts."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.network.block import Rows
from circuiteval.engine.network.network import Network
from circuiteval.engine.readout import UNEMBEDDED_AT_ONCE, Readouts, log_softmax


class BatchJob:
    """One call on one batch. It holds on to the full run, which the cache may be too small to keep."""

    def __init__(
        self, network: Network, cache: ByteCache, batch: PromptBatch, readout: ReadoutLevel, full: Callable[[], FullRun]
    ) -> None:
        self.network = network
        self.cache = cache
        self.batch = batch
        self.target = batch.target
        self.readout = readout
        self.every_token = ReadoutLevel.TOKENS in readout
        self._make_full = full
        self._answer_columns = network.unembed.rows(network.upload(self.target.columns))

    @cached_property
    def full(self) -> FullRun:
        return self._make_full()

    @cached_property
    def full_logprobs(self) -> Float[Tensor, "prompt vocabulary"]:
        key = ("logprobs", self.target.key)
        return self.cache.get(key, lambda: log_softmax(self.network.logits(self.scored_stream(self.full))))

    def scored_stream(self, base: FullRun | EmptyRun) -> Rows:
        """Return a base run's final stream at the target's positions."""
        return base.streams[-1][self.network.upload(self.target.pick(base.rows))]

    def base_nll(self, base: FullRun | EmptyRun) -> Tensor:
        return self.token_nll(base.streams[-1], base.rows, self.scored_stream(base))

    def token_nll(self, stream: Rows, rows: np.ndarray, scored: Rows, known: Tensor | None = None) -> Tensor:
        """Return `Target.token_nll` of a final stream. `scored` is that stream at the target's positions."""
        logits = self.network.logits
        return self.target.token_nll(lambda part: logits(stream[part]), rows, logits(scored), known)

    def score(self, streams: Float[Tensor, "run prompt d_model"]) -> list[Readouts]:
        """Return the readouts of some runs, from their final streams at the target's positions."""
        target = self.target
        if self.readout == ReadoutLevel.LD:
            return [{"ld": ld} for ld in target.ld_from_columns(self.network.logits(streams, self._answer_columns))]
        parts = map(self.network.logits, streams.split(max(1, UNEMBEDDED_AT_ONCE // streams.shape[1])))
        return [target.score(logits, self.readout, lambda: self.full_logprobs) for part in parts for logits in part]
