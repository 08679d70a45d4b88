"""The two runs that all others start from: full and empty."""

from collections.abc import Sequence

import numpy as np
import torch

from circuiteval.engine.batch import NodeActivations
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.network import ByHead, Network, Rows, normed
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts import Tokens


class FullRun:
    """The untouched model. Without `whole`, only the nodes' outputs and the last stream are kept."""

    def __init__(
        self, network: Network, sequences: Sequence[Tokens], mlps: bool, whole: bool = True, embedding: bool = False
    ) -> None:
        tree = PrefixTree(sequences)
        embedded = network.token_embedding(network.index(tree.pick(tree.tokens)))
        stream = network.placed(embedded, tree.position)
        attention = Attention(network, tree, np.arange(len(tree)))
        values = stream.new_empty(len(network.layers) + embedding, len(tree), network.z_width + mlps * network.d_model)
        if embedding:
            values[-1, :, : network.z_width], values[-1, :, network.z_width :] = 0, embedded
        self.outputs = NodeActivations(tree.of, values)
        self.slot = tree.of  # [prompt, position] to row of `streams`
        self.streams = []  # before each layer, and after the last
        self._keys_values = []
        for layer, rotation, out in zip(network.layers, network.rotations(tree.position), values, strict=False):
            x = layer.norm1(stream)
            k, v = layer.keys_values(x, None, rotation)
            if whole:
                self.streams.append(stream)
                self._keys_values.append((k, v))
            z = attention(layer, layer.project(layer.q, x, None, rotation), k, v).flatten(1)
            middle = stream + normed(layer.post_norm1, layer.o(z))
            mlp = layer.mlp(stream if network.parallel else middle, network.at_once)
            stream = middle + mlp
            out[:, : network.z_width] = z
            if mlps:
                out[:, network.z_width :] = mlp
        self.streams.append(stream)

    def keys_values(self, layer: int) -> tuple[ByHead, ByHead]:
        return self._keys_values[layer]

    @property
    def nbytes(self) -> int:
        kept = [*self.streams, *(part for pair in self._keys_values for part in pair)]
        return self.outputs.nbytes + sum(tensor.nbytes for tensor in kept)


class EmptyRun:
    """The whole universe ablated. No head reads anything, so each cell runs alone."""

    def __init__(self, network: Network, sequences: Sequence[Tokens], replacements: NodeActivations) -> None:
        self.network = network
        tree = PrefixTree(sequences, [replacements.rows])
        tokens, rows = tree.pick(tree.tokens), tree.pick(replacements.rows)
        # Cells that agree in token, position and ablated values are equal, whatever came before them.
        distinct, slot = np.unique(np.stack([tokens, tree.position, rows]), axis=1, return_inverse=True)
        self.slot = slot.reshape(-1)[tree.of]  # [prompt, position] to row of `streams`
        self._positions = distinct[1]
        self.streams, self.attention_out = ablated_streams(network, distinct[0], distinct[1], distinct[2], replacements)
        self._keys_values: dict[int, tuple[ByHead, ByHead]] = {}

    def keys_values(self, index: int) -> tuple[ByHead, ByHead]:
        """Made on first use: a circuit that stands at every position never reads them after its first layer."""
        if index not in self._keys_values:
            layer = self.network.layers[index]
            x, rotation = layer.norm1(self.streams[index]), self.network.rotation(self._positions, layer.rotary_kind)
            self._keys_values[index] = layer.keys_values(x, None, rotation)
        return self._keys_values[index]

    @property
    def nbytes(self) -> int:
        network, stream = self.network, self.streams[0]
        keys_values = 2 * len(stream) * network.n_kv_heads * network.d_head * stream.element_size()
        return sum(t.nbytes for t in [*self.streams, *self.attention_out.values]) + len(network.layers) * keys_values


def ablated_streams(
    network: Network, tokens: np.ndarray, positions: np.ndarray, rows: np.ndarray, replacements: NodeActivations
) -> tuple[list[Rows], NodeActivations]:
    """The empty run's stream at some cells, before each layer and after the last; and attention's output.

    That output is from before any norm that follows it, where the heads' changes can still be added to it.
    """
    used, slot = np.unique(rows, return_inverse=True)
    used_rows, slots = network.index(used), network.index(slot)
    streams, added = [network.embed(tokens, positions)], []
    for layer, values in zip(network.layers, replacements.values, strict=True):
        ablated = values.index_select(0, used_rows)
        added.append(layer.o(ablated[:, : network.z_width]))
        middle = streams[-1] + normed(layer.post_norm1, added[-1]).index_select(0, slots)
        if ablated.shape[1] > network.z_width:
            streams.append(middle + ablated[:, network.z_width :][slots])
        else:
            streams.append(middle + layer.mlp(streams[-1] if network.parallel else middle, network.at_once))
    return streams, NodeActivations(slot, torch.stack(added))
