"""The run with every edge ablated, which other edge runs start from."""

import numpy as np

from circuiteval.circuits.sites import EMBEDDING
from circuiteval.engine.batch import Activations
from circuiteval.engine.network.block import ByHead, Rows
from circuiteval.engine.network.network import Network


class EmptyEdgeRun:
    """Its stream is a sum of ablated values. Not even the token matters, so cells with equal values share a row."""

    def __init__(self, network: Network, replacements: Activations) -> None:
        self.network = network
        pairs = np.stack([replacements.rows.ravel(), np.indices(replacements.rows.shape)[1].ravel()])
        (ablated_rows, positions), rows = np.unique(pairs, axis=1, return_inverse=True)
        self.rows = rows.reshape(replacements.rows.shape)  # [prompt, position] to row of `streams`
        self._rotations = network.rotations(positions)
        self._projected: dict[tuple[int, int], ByHead] = {}

        chosen = network.upload(ablated_rows)
        ablated = replacements.values
        self.streams = [network.add_positions(ablated[EMBEDDING].index_select(0, chosen), positions)]
        self.mlp_inputs: list[Rows] = []
        self.written: list[Rows] = []  # by each block's heads, and kept only where a norm follows them
        for block in network.blocks:
            written = block.o(ablated[block.heads_site].index_select(0, chosen))
            output = block.forward(self.streams[-1], written, mlp=ablated[block.mlp_site].index_select(0, chosen))
            self.streams.append(output.stream)
            self.mlp_inputs.append(output.mlp_input)
            if network.norms_attention:
                self.written.append(written)

    def projected(self, layer: int, port: int) -> ByHead:
        """Return a layer's q, k or v, which is made on first use."""
        if (layer, port) not in self._projected:
            block = self.network.blocks[layer]
            x = block.norm1(self.streams[layer])
            self._projected[layer, port] = block.project(block.ports[port], x, None, self._rotations[layer])
        return self._projected[layer, port]

    @property
    def nbytes(self) -> int:
        network = self.network
        width = (network.n_heads + 2 * network.n_kv_heads) * network.d_head
        projected = len(network.blocks) * len(self.streams[0]) * width * network.dtype.itemsize
        return projected + sum(tensor.nbytes for tensor in {*self.streams, *self.mlp_inputs, *self.written})
