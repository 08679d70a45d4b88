"""The runs that others start from: the full run, and the empty run of each universe of nodes or neurons."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from circuiteval.circuits import EMBEDDING
from circuiteval.engine.batch import Activations, BySite, Sites
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.network import ByHead, Network, Rows, optional
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts import Tokens


class AttendingRun(ABC):
    """A run in which every head is live. With `whole` it keeps what another run needs to start from it."""

    def __init__(self, network: Network, tree: PrefixTree, sites: Sites, whole: bool) -> None:
        self.network = network
        self.rows = tree.of  # [prompt, position] to row of `streams`
        self.outputs = Activations(tree.of, {})
        self.streams = []  # before each block, and after the last
        self._keys_values = []
        values = self.outputs.values
        attention = Attention(network, tree, np.arange(len(tree)))
        embedded = network.token_embedding(network.upload(tree.pick(tree.tokens)))
        if EMBEDDING in sites:
            values[EMBEDDING] = embedded
        stream = network.add_positions(embedded, tree.position)
        for layer, (block, rotation) in enumerate(zip(network.blocks, network.rotations(tree.position), strict=True)):
            q, k, v = block.qkv(stream, rotation)
            z = attention(block, q, k, v).flatten(1)
            if whole:
                self.streams.append(stream)
                self._keys_values.append((k, v))
            if whole or block.heads_site in sites:
                values[block.heads_site] = z
            stream = block.forward(stream, block.o(z), mlp=partial(self._mlp, layer)).stream
        self.streams.append(stream)

    @abstractmethod
    def _mlp(self, layer: int, mlp_input: Rows) -> Rows: ...

    def keys_values(self, layer: int) -> tuple[ByHead, ByHead]:
        return self._keys_values[layer]

    @property
    def nbytes(self) -> int:
        kept = [*self.streams, *(part for pair in self._keys_values for part in pair)]
        return self.outputs.nbytes + _nbytes(kept)


class FullRun(AttendingRun):
    """The untouched model. Without `whole`, only the sites' outputs and the last stream are kept.

    With `whole`, the MLPs' inputs are kept in place of their neurons, any few of which are quickly made from those.
    """

    def __init__(self, network: Network, sequences: Sequence[Tokens], sites: Sites, whole: bool = True) -> None:
        self.mlp_inputs: list[Rows] = []
        self._sites = sites
        self._whole = whole
        super().__init__(network, PrefixTree(sequences), sites, whole)

    def _mlp(self, layer: int, mlp_input: Rows) -> Rows:
        block = self.network.blocks[layer]
        values = self.outputs.values
        if block.neurons_site in self._sites and not self._whole:
            values[block.neurons_site] = block.neurons(mlp_input)
            return block.mlp_output(values[block.neurons_site])
        output = block.mlp(mlp_input)
        if block.neurons_site in self._sites:
            self.mlp_inputs.append(mlp_input)
        if block.mlp_site in self._sites:
            values[block.mlp_site] = output
        return output

    @property
    def nbytes(self) -> int:
        return super().nbytes + _nbytes(self.mlp_inputs)


class EmptyNeuronRun(AttendingRun):
    """Every neuron ablated, while attention runs."""

    def __init__(self, network: Network, sequences: Sequence[Tokens], replacements: Activations) -> None:
        tree = PrefixTree(sequences, [replacements.rows])
        self.mlp_sums = _mlp_sums(network, replacements.values)
        self._ablated_rows = tree.pick(replacements.rows)
        super().__init__(network, tree, (), whole=True)

    def _mlp(self, layer: int, mlp_input: Rows) -> Rows:
        output = optional(self.network.blocks[layer].post_norm2, self.mlp_sums[layer])
        return self.network.take(output, self._ablated_rows)

    @property
    def nbytes(self) -> int:
        return super().nbytes + _nbytes(self.mlp_sums)


class EmptyRun:
    """A whole universe with heads ablated. No head reads anything, so each cell runs alone.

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
        self.mlp_sums = _mlp_sums(network, ablated)
        for layer, block in enumerate(network.blocks):
            # Many cells share their ablated values, which go through W_O once.
            self.written.append(block.o(ablated[block.heads_site].index_select(0, of_heads)))
            by_row = optional(block.post_norm2, self.mlp_sums[layer]) if self.mlp_sums else ablated.get(block.mlp_site)
            mlp = None if by_row is None else by_row.index_select(0, of_mlp)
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
        return _nbytes([*self.streams, *self.written, *self.mlp_sums]) + len(network.blocks) * keys_values


def _mlp_sums(network: Network, ablated: BySite) -> list[Rows]:
    """Return what each block's ablated neurons write before any norm, for each of their rows. Empty without any."""
    return [block.down(ablated[block.neurons_site]) for block in network.blocks if block.neurons_site in ablated]


def _nbytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
