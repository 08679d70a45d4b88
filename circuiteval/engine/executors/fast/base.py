"""What the fast executors of nodes and of edges share: attention at some cells, the base runs, and the readouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING
from circuiteval.engine.batch import Activations, PromptBatch, Sites
from circuiteval.engine.batching import ByteCache
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.network import Block, ByHead, ByPrompt, Network, Rows
from circuiteval.engine.prefix_tree import Cells, PrefixTree
from circuiteval.engine.target import UNEMBEDDED_AT_ONCE, Readouts, log_normaliser, log_softmax
from circuiteval.prompts import Tokens


class Attention:
    """The index work for one set of query cells, which any layer can then reuse."""

    def __init__(self, network: Network, tree: PrefixTree, queries: Cells) -> None:
        prompts, first, which, counts = np.unique(
            tree.prompt[queries], return_index=True, return_inverse=True, return_counts=True
        )
        # Each prompt's queries side by side; spare slots repeat its last one.
        slots = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        positions = tree.position[queries][slots]
        width = positions.max() + 1
        self.slots = network.upload(slots)
        self.keys = network.upload(tree.of[prompts, :width])
        self.visible = network.visible(positions[:, None, :, None] - np.arange(width))
        self.answers = network.upload(which * counts.max() + np.arange(len(queries)) - first[which])

    def __call__(self, block: Block, q: ByHead, k: ByHead, v: ByHead) -> ByHead:
        """Return z at the queries, from their q, and from the k and v of all cells."""
        visible = self.visible[block.window]
        z = block.attend(_spread(q, self.slots), _spread(k, self.keys), _spread(v, self.keys), visible)
        return z.transpose(1, 2).flatten(0, 1).index_select(0, self.answers)


def _spread(rows: ByHead, index: Int[Tensor, "prompt position"]) -> ByPrompt:
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)


class FullRun:
    """The untouched model. Without `whole`, only the sites' outputs and the last stream are kept."""

    def __init__(self, network: Network, sequences: Sequence[Tokens], sites: Sites, whole: bool = True) -> None:
        tree = PrefixTree(sequences)
        attention = Attention(network, tree, np.arange(len(tree)))
        embedded = network.token_embedding(network.upload(tree.pick(tree.tokens)))
        stream = network.add_positions(embedded, tree.position)
        values = {EMBEDDING: embedded} if EMBEDDING in sites else {}
        self.rows = tree.of  # [prompt, position] to row of `streams`
        self.streams = []  # before each block, and after the last
        self._keys_values = []
        for block, rotation in zip(network.blocks, network.rotations(tree.position), strict=True):
            q, k, v = block.qkv(stream, rotation)
            if whole:
                self.streams.append(stream)
                self._keys_values.append((k, v))
            z = values[block.heads_site] = attention(block, q, k, v).flatten(1)
            stream, _, mlp_output = block.forward(stream, block.o(z))
            if block.mlp_site in sites:
                values[block.mlp_site] = mlp_output
        self.streams.append(stream)
        self.outputs = Activations(tree.of, values)

    def keys_values(self, layer: int) -> tuple[ByHead, ByHead]:
        return self._keys_values[layer]

    @property
    def nbytes(self) -> int:
        kept = [*self.streams, *(part for pair in self._keys_values for part in pair)]
        return self.outputs.nbytes + sum(tensor.nbytes for tensor in kept)


class EmptyRun:
    """The whole universe ablated. No head reads anything, so each cell runs alone.

    `cells` holds the tokens, the positions and the rows of `replacements`. `rows` finds each prompt's among them.
    """

    def __init__(self, network: Network, replacements: Activations, cells: np.ndarray, rows: np.ndarray) -> None:
        self.network = network
        self.rows = rows
        tokens, self._positions, ablated_rows = cells
        distinct, self.written_rows = np.unique(ablated_rows, return_inverse=True)  # each cell's row of `written`
        of_heads, spread, of_mlp = map(network.upload, (distinct, self.written_rows, ablated_rows))
        ablated = replacements.values
        self.streams = [network.embed(tokens, self._positions)]  # before each block, and after the last
        self.written = []  # by each block's ablated heads, before any norm, so that a head's change can be added to it
        for block in network.blocks:
            # Many cells share their ablated values, which go through W_O once.
            self.written.append(block.o(ablated[block.heads_site].index_select(0, of_heads)))
            mlp = ablated[block.mlp_site].index_select(0, of_mlp) if block.mlp_site in ablated else None
            output = block.forward(self.streams[-1], self.written[-1], lambda added: added.index_select(0, spread), mlp)
            self.streams.append(output.stream)
        self._keys_values: dict[int, tuple[ByHead, ByHead]] = {}

    def keys_values(self, layer: int) -> tuple[ByHead, ByHead]:
        """Return a layer's keys and values. They are made on first use, since most circuits read few of them."""
        if layer not in self._keys_values:
            block = self.network.blocks[layer]
            rotation = self.network.rotation(self._positions, block.rotary_kind)
            self._keys_values[layer] = block.keys_values(block.norm1(self.streams[layer]), None, rotation)
        return self._keys_values[layer]

    @property
    def nbytes(self) -> int:
        network = self.network
        keys_values = 2 * len(self._positions) * network.n_kv_heads * network.d_head * network.dtype.itemsize
        return sum(tensor.nbytes for tensor in [*self.streams, *self.written]) + len(network.blocks) * keys_values


@dataclass(eq=False)
class FastBase:
    network: Network
    cache: ByteCache

    name = "fast"
    whole = True  # whether a full run in the cache keeps every stream, key and value

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True) -> Activations:
        return (self.full(sequences, sites) if keep else FullRun(self.network, sequences, sites, whole=False)).outputs

    def full(self, sequences: Sequence[Tokens], sites: Sites) -> FullRun:
        make = partial(FullRun, self.network, sequences, sites, self.whole)
        return self.cache.get(("full", tuple(sequences), sites, self.whole), make)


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
        self._answer_columns = self.network.unembed.rows(self.target.columns)

    @cached_property
    def full(self) -> FullRun:
        return self.executor.full(self.batch.sequences, self.batch.graph.sites)

    @cached_property
    def full_logprobs(self) -> Float[Tensor, "scored vocabulary"]:
        key = ("logprobs", self.target.key)
        return self.cache.get(key, lambda: log_softmax(self.network.logits(self.scored_stream(self.full))))

    def scored_stream(self, base: FullRun | EmptyRun) -> Rows:
        """Return a base run's final stream at the scored cells."""
        return self.network.take(base.streams[-1], self.target.pick(base.rows))

    def base_nll(self, base: FullRun | EmptyRun) -> Tensor:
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
