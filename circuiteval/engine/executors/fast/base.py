"""The two runs that all others start from: full and empty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuiteval.circuits.sites import EMBEDDING
from circuiteval.engine.batch import Activations, Sites
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.network.block import ByHead, Rows
from circuiteval.engine.network.network import Network
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts import Tokens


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


class AblatedStreams(NamedTuple):
    """The empty run at some cells."""

    streams: list[Rows]  # before each block, and after the last
    written: list[Rows]  # by each block's ablated heads, before any norm, so that a head's change can be added to it
    written_rows: np.ndarray  # for each cell, its row of `written`


class EmptyRun:
    """The whole universe ablated. No head reads anything, so each cell runs alone."""

    def __init__(self, network: Network, sequences: Sequence[Tokens], replacements: Activations) -> None:
        self.network = network
        tree = PrefixTree(sequences, [replacements.rows])
        # Cells that agree in token, position and ablated values are equal, whatever came before them.
        cells = np.stack([tree.pick(tree.tokens), tree.position, tree.pick(replacements.rows)])
        (tokens, self._positions, ablated_rows), row_of_cell = np.unique(cells, axis=1, return_inverse=True)
        self.rows = row_of_cell.reshape(-1)[tree.of]  # [prompt, position] to row of `streams`
        self.streams, self.written, self.written_rows = ablated_streams(
            network, tokens, self._positions, ablated_rows, replacements
        )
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


def ablated_streams(
    network: Network, tokens: np.ndarray, positions: np.ndarray, rows: np.ndarray, replacements: Activations
) -> AblatedStreams:
    """Compute the empty run at the cells with these tokens, positions and rows of `replacements`."""
    distinct, written_rows = np.unique(rows, return_inverse=True)
    distinct_rows, spread, ablated_rows = map(network.upload, (distinct, written_rows, rows))
    ablated = replacements.values
    streams = [network.embed(tokens, positions)]
    written = []
    for block in network.blocks:
        # Many cells share their ablated values, which go through W_O once.
        written.append(block.o(ablated[block.heads_site].index_select(0, distinct_rows)))
        mlp = ablated[block.mlp_site].index_select(0, ablated_rows) if block.mlp_site in ablated else None
        streams.append(block.forward(streams[-1], written[-1], lambda added: added.index_select(0, spread), mlp).stream)
    return AblatedStreams(streams, written, written_rows)
