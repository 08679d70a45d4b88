"""Circuit-only and knockout runs, in which some heads compute from a changed stream."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.batch import Activations
from circuiteval.engine.executors.fast.base import Attention, EmptyRun, FullRun
from circuiteval.engine.executors.fast.plan import LayerPlan
from circuiteval.engine.network import ByHead, Network, Rotation, Rows
from circuiteval.engine.prefix_tree import Cells, PrefixTree


@dataclass(eq=False)
class SharedState:
    """What the live runs on one batch share."""

    network: Network
    tree: PrefixTree
    base: FullRun | EmptyRun  # a knockout's is the full run, and a circuit's the empty run
    replacements: Activations

    def __post_init__(self) -> None:
        self.base_rows = self.tree.pick(self.base.rows)
        self.replacement_rows = self.tree.pick(self.replacements.rows)
        self._rotations = self.network.rotations(self.tree.position)
        self._attention: dict[bytes, Attention] = {}

    def take(self, table: Tensor, rows: np.ndarray) -> Tensor:
        return table.index_select(0, self.network.upload(rows))

    def rotation(self, layer: int, cells: Cells) -> Rotation | None:
        if (rotation := self._rotations[layer]) is None:
            return None
        return self.take(rotation[0], cells), self.take(rotation[1], cells)

    def attention(self, queries: Cells) -> Attention:
        key = queries.tobytes()
        if key not in self._attention:
            self._attention[key] = Attention(self.network, self.tree, queries)
        return self._attention[key]


class LiveRun:
    """One run, which holds the stream only at the cells where it differs from the base run's."""

    def __init__(self, shared: SharedState, layers: list[LayerPlan]) -> None:
        self.shared = shared
        self.layers = layers
        self.cells = np.empty(0, dtype=int)
        self.stream = shared.base.streams[0][:0]

    @property
    def typical_rows(self) -> int:
        return int(np.median([len(layer.after) for layer in self.layers if len(layer.after)] or [1]))

    def stream_at(self, layer: int, cells: Cells) -> Rows:
        """Return the stream at some cells before `layer`, which must be the layer that the run has reached."""
        if np.array_equal(cells, self.cells):
            return self.stream
        shared = self.shared
        stream = shared.take(shared.base.streams[layer], shared.base_rows[cells])
        own = np.flatnonzero(np.isin(cells, self.cells, kind="table"))
        if len(own):
            stream[shared.network.upload(own)] = shared.take(self.stream, np.searchsorted(self.cells, cells[own]))
        return stream

    def attend(self, layer: int) -> Rows:
        """Add the layer's attention and its ablated MLP outputs, and return the live MLP's input rows."""
        shared = self.shared
        planned = self.layers[layer]
        before = self.stream_at(layer, planned.after)
        written = self._knockout(layer) if isinstance(shared.base, FullRun) else self._circuit(layer)
        block = shared.network.blocks[layer]
        self.cells = planned.after
        self.stream, mlp_input = block.add_attention(before, written)
        live = planned.live[self.cells, -1]
        if live.all():
            return mlp_input
        mlp_input = shared.take(mlp_input, np.flatnonzero(live))
        ablated = shared.replacements.values[block.mlp_site]
        self._add(np.flatnonzero(~live), shared.take(ablated, shared.replacement_rows[self.cells[~live]]))
        return mlp_input

    def add_mlp(self, layer: int, output: Rows) -> None:
        self._add(np.flatnonzero(self.layers[layer].live[self.cells, -1]), output)

    def _add(self, rows: np.ndarray, values: Rows) -> None:
        if len(rows) == len(self.stream):
            self.stream += values
        else:
            self.stream.index_add_(0, self.shared.network.upload(rows), values)

    def _knockout(self, layer: int) -> Rows:
        """Return what the layer's heads write in a knockout."""
        shared = self.shared
        planned = self.layers[layer]
        network = shared.network
        assert isinstance(shared.base, FullRun)
        live = planned.live[planned.after, :-1]
        if len(planned.before) and live.any():
            z = self._heads(layer, planned.after, np.arange(network.n_heads))
        else:
            z = self._z(shared.base.outputs, layer, shared.base_rows[planned.after])
        if not live.all():
            ablated = self._z(shared.replacements, layer, shared.replacement_rows[planned.after])
            z = torch.where(network.upload(live[..., None]), z, ablated)
        return network.blocks[layer].o(z.flatten(1))

    def _circuit(self, layer: int) -> Rows:
        """Return what the layer's heads write in a circuit-only run: the empty run's sum, plus live heads' changes."""
        shared = self.shared
        planned = self.layers[layer]
        network = self.shared.network
        assert isinstance(shared.base, EmptyRun)
        block = network.blocks[layer]
        out = shared.take(shared.base.written[layer], shared.base.written_rows[shared.base_rows[planned.after]])
        live = planned.live[planned.after, :-1]
        rows = np.flatnonzero(live.any(axis=1))
        heads = np.flatnonzero(live.any(axis=0))
        if not len(rows):
            return out
        queries = planned.after[rows]
        kept = network.upload(heads)
        z_ablated = shared.replacements.values[block.heads_site].unflatten(1, (-1, block.d_head))
        change = self._heads(layer, queries, heads) - shared.take(z_ablated[:, kept], shared.replacement_rows[queries])
        change *= network.upload(live[rows][:, heads, None])
        w_o = block.w_o[kept].flatten(0, 1)
        if len(rows) == len(out):
            return out.addmm_(change.flatten(1), w_o)
        return out.index_add_(0, network.upload(rows), change.flatten(1) @ w_o)

    def _z(self, outputs: Activations, layer: int, rows: np.ndarray) -> ByHead:
        block = self.shared.network.blocks[layer]
        return self.shared.take(outputs.values[block.heads_site], rows).unflatten(1, (-1, block.d_head))

    def _heads(self, layer: int, queries: Cells, heads: Int[np.ndarray, " head"]) -> ByHead:
        """Return z of some heads at the query cells."""
        shared = self.shared
        network = shared.network
        block = network.blocks[layer]
        changed = self.layers[layer].before
        every = len(heads) == network.n_heads
        q_heads = None if every else network.upload(heads)
        kv_heads = None if every else network.upload(heads // (network.n_heads // network.n_kv_heads))

        x = block.norm1(self.stream_at(layer, queries))
        q = block.project(block.q, x, q_heads, shared.rotation(layer, queries))
        if self.layers[layer].reads_base:
            k, v = (
                shared.take(part if every else part[:, kv_heads], shared.base_rows)
                for part in shared.base.keys_values(layer)
            )
        else:
            k, v = q.new_zeros(2, len(shared.tree), network.n_kv_heads if every else len(heads), network.d_head)
        if len(changed):
            if not np.array_equal(changed, queries):
                x = block.norm1(self.stream_at(layer, changed))
            rows = network.upload(changed)
            for part, own in zip((k, v), block.keys_values(x, kv_heads, shared.rotation(layer, changed)), strict=True):
                part.index_copy_(0, rows, own)
        return shared.attention(queries)(block, q, k, v)


def advance_together(network: Network, runs: Sequence[LiveRun]) -> None:
    """Take the runs through every block, with their rows stacked in each MLP."""
    for layer, block in enumerate(network.blocks):
        busy = [run for run in runs if len(run.layers[layer].after)]
        if not busy:
            continue
        inputs = [run.attend(layer) for run in busy]
        outputs = block.mlp(inputs[0] if len(busy) == 1 else torch.cat(inputs))
        for run, output in zip(busy, outputs.split([len(rows) for rows in inputs]), strict=True):
            run.add_mlp(layer, output)
