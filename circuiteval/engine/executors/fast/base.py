"""What the fast executors of nodes and of edges share: the cached full run, and the readouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import NEURONS
from circuiteval.engine.batch import Activations, PromptBatch, Sites
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.executors.fast.base_runs import AttendingRun, EmptyRun, FullRun
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.network import Network, Rows
from circuiteval.engine.target import UNEMBEDDED_AT_ONCE, Readouts, log_normaliser, log_softmax
from circuiteval.prompts import Tokens

STACKED_PER_PROMPT = 256


@dataclass(eq=False)
class FastBase:
    network: Network
    cache: ByteCache

    name = "fast"
    shares_beginnings = True
    whole = True  # whether a full run in the cache keeps every stream, key and value

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True, shared: int = 0) -> Activations:
        if len(sequences) == 1 and len(sequences[0]) == shared:
            return self.beginning(sequences[0], sites).outputs
        if not keep:
            return self._run(sequences, sites, False, shared).outputs
        has_neurons = any(site.kind == NEURONS for site in sites)
        return self._cached(sequences, sites, self.whole and not has_neurons, shared).outputs

    def full(self, sequences: Sequence[Tokens], sites: Sites, shared: int = 0) -> FullRun:
        return self._cached(sequences, sites, self.whole, shared)

    def beginning(self, tokens: Tokens, sites: Sites) -> FullRun:
        """Return the run of a beginning that many batches share. It has all that any of their runs keeps."""
        make = partial(FullRun, self.network, [tokens], sites, whole=True, keeps_neurons=True)
        return self.cache.get(("beginning", tokens, sites), make)

    def _cached(self, sequences: Sequence[Tokens], sites: Sites, whole: bool, shared: int) -> FullRun:
        make = partial(self._run, sequences, sites, whole, shared)
        return self.cache.get(("full", tuple(sequences), sites, whole), make)

    def _run(self, sequences: Sequence[Tokens], sites: Sites, whole: bool, shared: int) -> FullRun:
        beginning = self.beginning(sequences[0][:shared], sites) if shared else None
        return FullRun(self.network, sequences, sites, whole, not whole, beginning)


class BatchJob:
    """One call on one batch. It holds on to the full run, which the cache may be too small to keep."""

    def __init__(self, executor: FastBase, batch: PromptBatch, readout: ReadoutLevel) -> None:
        self.executor = executor
        self.network = executor.network
        self.cache = executor.cache
        self.batch = batch
        self.target = batch.target
        self.readout = readout
        self.every_token = ReadoutLevel.TOKENS in readout
        # Rows that runs stack. They are fewer in a small batch, so that halving that saves memory.
        self.at_once = min(self.network.at_once, STACKED_PER_PROMPT * len(batch.items))
        self._answer_columns = self.network.unembed.rows(self.target.columns)

    @cached_property
    def full(self) -> FullRun:
        return self.executor.full(self.batch.sequences, self.batch.graph.sites, self.batch.shared)

    @property
    def unchanged_beginning(self) -> FullRun | None:
        """The run of the shared beginning, if the ablation leaves that as it is. Every run then starts from it."""
        batch = self.batch
        if not batch.beginning_is_unchanged:
            return None
        return self.executor.beginning(batch.sequences[0][: batch.shared], batch.graph.sites)

    @cached_property
    def full_logprobs(self) -> Float[Tensor, "scored vocabulary"]:
        key = ("logprobs", self.target.key)
        return self.cache.get(key, lambda: log_softmax(self.network.logits(self.scored_stream(self.full))))

    def scored_stream(self, base: AttendingRun | EmptyRun) -> Rows:
        """Return a base run's final stream at the scored cells."""
        return self.network.take(base.streams[-1], self.target.pick(base.rows))

    def base_nll(self, base: AttendingRun | EmptyRun) -> Tensor:
        return self.token_nll(base.streams[-1], base.rows, self.scored_stream(base))

    def token_nll(self, stream: Rows, rows: np.ndarray, scored: Rows, known: Tensor | None = None) -> Tensor:
        """Return `Target.token_nll` of a final stream. `scored` is that stream at the scored cells."""
        logits = self.network.logits
        return self.target.token_nll(lambda part: logits(stream[part]), rows, logits(scored), known)

    def score(self, streams: Float[Tensor, "run scored d_model"]) -> list[Readouts]:
        """Return the readouts of some runs, from their final streams at the scored cells."""
        target = self.target
        if self.readout == ReadoutLevel.LD:
            logits = self.network.logits(streams, self._answer_columns)
            return [{"ld": ld} for ld in target.ld_from_columns(logits, self._normalisers(streams))]
        parts = map(self.network.logits, streams.split(max(1, UNEMBEDDED_AT_ONCE // streams.shape[1])))
        return [target.score(logits, self.readout, lambda: self.full_logprobs) for part in parts for logits in part]

    def _normalisers(self, streams: Float[Tensor, "run scored d_model"]) -> Float[Tensor, "run branched"] | None:
        """Return the normalisers that don't cancel in LD. They take the whole vocabulary."""
        if not len(self.target.branched):
            return None
        rows = streams[:, self.network.upload(self.target.branched)]
        parts = [log_normaliser(self.network.logits(part)) for part in rows.flatten(0, 1).split(UNEMBEDDED_AT_ONCE)]
        return torch.cat(parts).view(rows.shape[:2])
