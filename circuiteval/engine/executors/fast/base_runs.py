"""The runs that others start from: the full run, and the empty run of each universe of nodes or neurons."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from circuiteval.circuits import EMBEDDING
from circuiteval.engine.batch import Activations, BySite, Sites
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.network import ByHead, Network, Rows, optional
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts import Tokens


class AttendingRun(ABC):
    """A run in which every head is live. With `whole` it keeps what another run needs to start from it.

    The tree's first cells are taken from the `beginning`, if there is one.
    """

    def __init__(
        self, network: Network, tree: PrefixTree, sites: Sites, whole: bool, beginning: "FullRun | None"
    ) -> None:
        self.network = network
        self.rows = tree.of  # [prompt, position] to row of `streams`
        self.outputs = Activations(tree.of, {})
        self.streams: list[Rows] = []  # before each block, and after the last
        self._keys_values = []
        values = self.outputs.values
        cells = np.arange(length_of(beginning), len(tree))
        positions = tree.position[cells]
        attention = Attention(network, tree, cells)
        embedded = network.token_embedding(network.upload(tree.pick(tree.tokens)[cells]))
        if EMBEDDING in sites:
            values[EMBEDDING] = embedded
        stream = network.add_positions(embedded, positions)
        for layer, (block, rotation) in enumerate(zip(network.blocks, network.rotations(positions), strict=True)):
            q, *own = block.qkv(stream, rotation)
            k, v = with_beginning(beginning, layer, *own)
            z = attention(block, q, k, v).flatten(1)
            if whole:
                self.streams.append(stream)
                self._keys_values.append((k, v))
            if whole or block.heads_site in sites:
                values[block.heads_site] = z
            stream = block.forward(stream, block.o(z), mlp=partial(self._mlp, layer)).stream
        self.streams.append(stream)
        if beginning:
            _prepend(beginning.streams, self.streams)
            for site, own_values in values.items():
                values[site] = torch.cat([beginning.outputs.values[site], own_values])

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

    With `whole` it has the MLPs' inputs, from which any few neurons are quickly made. So it needn't keep its neurons.
    """

    def __init__(
        self,
        network: Network,
        sequences: Sequence[Tokens],
        sites: Sites,
        whole: bool = True,
        keeps_neurons: bool = False,
        beginning: "FullRun | None" = None,
    ) -> None:
        self.mlp_inputs: list[Rows] = []
        self._sites = sites
        self._whole = whole
        self._keeps_neurons = keeps_neurons
        super().__init__(network, PrefixTree(sequences), sites, whole, beginning)
        if beginning:
            _prepend(beginning.mlp_inputs, self.mlp_inputs)

    def _mlp(self, layer: int, mlp_input: Rows) -> Rows:
        block = self.network.blocks[layer]
        values = self.outputs.values
        if block.neurons_site in self._sites and self._whole:
            self.mlp_inputs.append(mlp_input)
        if block.neurons_site in self._sites and self._keeps_neurons:
            values[block.neurons_site] = block.neurons(mlp_input)
            return block.mlp_output(values[block.neurons_site])
        output = block.mlp(mlp_input)
        if block.mlp_site in self._sites:
            values[block.mlp_site] = output
        return output

    @property
    def nbytes(self) -> int:
        return super().nbytes + _nbytes(self.mlp_inputs)


class EmptyNeuronRun(AttendingRun):
    """Every neuron ablated, while attention runs."""

    def __init__(
        self, network: Network, sequences: Sequence[Tokens], replacements: Activations, beginning: FullRun | None
    ) -> None:
        tree = PrefixTree(sequences, [replacements.rows])
        self.mlp_sums = _mlp_sums(network, replacements.values)
        self._ablated_rows = tree.pick(replacements.rows)[length_of(beginning) :]
        super().__init__(network, tree, (), True, beginning)

    def _mlp(self, layer: int, mlp_input: Rows) -> Rows:
        output = optional(self.network.blocks[layer].post_norm2, self.mlp_sums[layer])
        return self.network.take(output, self._ablated_rows)

    @property
    def nbytes(self) -> int:
        return super().nbytes + _nbytes(self.mlp_sums)


class EmptyRun:
    """A whole universe with heads ablated. No head reads anything, so each cell runs alone.

    `cells` holds the positions, the tokens and the rows of `replacements`. `rows` finds each prompt's among them.
    The first cells are taken from the `beginning`, if there is one.
    """

    def __init__(
        self,
        network: Network,
        replacements: Activations,
        cells: np.ndarray,
        rows: np.ndarray,
        beginning: FullRun | None = None,
    ) -> None:
        self.network = network
        self.rows = rows
        self._beginning = beginning
        self._positions, tokens, ablated_rows = cells[:, length_of(beginning) :]
        distinct, written_rows = np.unique(ablated_rows, return_inverse=True)
        # Each cell's row of `written`. No run asks for those of the beginning.
        self.written_rows = np.pad(written_rows, (length_of(beginning), 0))
        of_heads, spread, of_mlp = map(network.upload, (distinct, written_rows, ablated_rows))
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
        if beginning:
            _prepend(beginning.streams, self.streams)
        self._keys_values: dict[int, tuple[ByHead, ByHead]] = {}

    def keys_values(self, layer: int) -> tuple[ByHead, ByHead]:
        """Return a layer's keys and values. They are made on first use, since most circuits read few of them."""
        if layer not in self._keys_values:
            block = self.network.blocks[layer]
            rotation = self.network.rotation(self._positions, block.rotary_kind)
            x = block.norm1(self.streams[layer][length_of(self._beginning) :])
            self._keys_values[layer] = with_beginning(self._beginning, layer, *block.keys_values(x, None, rotation))
        return self._keys_values[layer]

    @property
    def nbytes(self) -> int:
        network = self.network
        keys_values = 2 * len(self.streams[0]) * network.n_kv_heads * network.d_head * network.dtype.itemsize
        return _nbytes([*self.streams, *self.written, *self.mlp_sums]) + len(network.blocks) * keys_values


def length_of(beginning: FullRun | None) -> int:
    return beginning.rows.size if beginning else 0


def with_beginning(beginning: FullRun | None, layer: int, k: ByHead, v: ByHead) -> tuple[ByHead, ByHead]:
    """Return a layer's keys and values, after those of the beginning if there is one."""
    if beginning is None:
        return k, v
    first_k, first_v = beginning.keys_values(layer)
    return torch.cat([first_k, k]), torch.cat([first_v, v])


def _prepend(firsts: list[Rows], tables: list[Rows]) -> None:
    """Put the beginning's rows before each table's. The two lists end at the same layer."""
    for i in range(-len(tables), 0):
        tables[i] = torch.cat([firsts[i], tables[i]])


def _mlp_sums(network: Network, ablated: BySite) -> list[Rows]:
    """Return what each block's ablated neurons write before any norm, for each of their rows. Empty without any."""
    return [block.down(ablated[block.neurons_site]) for block in network.blocks if block.neurons_site in ablated]


def _nbytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
