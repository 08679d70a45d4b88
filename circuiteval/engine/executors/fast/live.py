"""Circuit-only and knockout runs, in which some heads compute from a changed stream."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.batch import NodeActivations
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.base import EmptyRun, FullRun
from circuiteval.engine.executors.fast.network import ByHead, Network, Rotation, Rows, normed
from circuiteval.engine.executors.fast.plan import Step
from circuiteval.engine.prefix_tree import Cells, PrefixTree


class SharedState:
    """What the live runs on one batch share: a knockout's base is the full run, a circuit's the empty run."""

    def __init__(
        self, network: Network, tree: PrefixTree, base: FullRun | EmptyRun, replacements: NodeActivations
    ) -> None:
        self.network, self.tree, self.base, self.replacements = network, tree, base, replacements
        self.base_rows, self.replacement_rows = tree.pick(base.slot), tree.pick(replacements.rows)
        self._rotations = network.rotations(tree.position)
        self._attention: dict[bytes, Attention] = {}

    def take(self, table: Tensor, rows: np.ndarray) -> Tensor:
        return table.index_select(0, self.network.index(rows))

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
    """Holds the stream only at the cells where it differs from the base run's."""

    def __init__(self, shared: SharedState, steps: list[Step]) -> None:
        self.shared, self.steps = shared, steps
        self.cells = np.empty(0, dtype=int)
        self.stream = shared.base.streams[0][:0]

    @property
    def typical_rows(self) -> int:
        return int(np.median([len(step.targets) for step in self.steps if len(step.targets)] or [1]))

    def stream_at(self, layer: int, cells: Cells) -> Rows:
        """The stream before `layer`, which is the layer that the run has reached."""
        if np.array_equal(cells, self.cells):
            return self.stream
        shared = self.shared
        stream = shared.take(shared.base.streams[layer], shared.base_rows[cells])
        own = np.flatnonzero(np.isin(cells, self.cells, kind="table"))
        if len(own):
            stream[shared.network.index(own)] = shared.take(self.stream, np.searchsorted(self.cells, cells[own]))
        return stream

    def attend(self, layer: int) -> Rows:
        """Adds the layer's attention and its ablated MLP outputs. Returns the live MLP's input rows."""
        shared, step = self.shared, self.steps[layer]
        before = self.stream_at(layer, step.targets)
        written = self._knockout(layer) if isinstance(shared.base, FullRun) else self._circuit(layer)
        middle = before + normed(shared.network.layers[layer].post_norm1, written)
        source = before if shared.network.parallel else middle
        self.cells, self.stream = step.targets, middle
        live = step.live[step.targets, -1]
        if live.all():
            return source
        source = shared.take(source, np.flatnonzero(live))
        ablated = shared.replacements.values[layer, :, shared.network.z_width :]
        self._add(np.flatnonzero(~live), shared.take(ablated, shared.replacement_rows[step.targets[~live]]))
        return source

    def add_mlp(self, layer: int, output: Rows) -> None:
        self._add(np.flatnonzero(self.steps[layer].live[self.cells, -1]), output)

    def _add(self, rows: np.ndarray, values: Rows) -> None:
        if len(rows) == len(self.stream):
            self.stream += values
        else:
            self.stream.index_add_(0, self.shared.network.index(rows), values)

    def _knockout(self, layer: int) -> Rows:
        shared, step, network = self.shared, self.steps[layer], self.shared.network
        assert isinstance(shared.base, FullRun)
        live = step.live[step.targets, :-1]
        if len(step.sources) and live.any():
            z = self._heads(layer, step.targets, np.arange(network.n_heads))
        else:
            z = self._z(shared.base.outputs, layer, shared.base_rows[step.targets])
        if not live.all():
            ablated = self._z(shared.replacements, layer, shared.replacement_rows[step.targets])
            z = torch.where(network.index(live[..., None]), z, ablated)
        return network.layers[layer].o(z.flatten(1))

    def _circuit(self, layer: int) -> Rows:
        shared, step, network = self.shared, self.steps[layer], self.shared.network
        assert isinstance(shared.base, EmptyRun)
        ablated = shared.base.attention_out
        out = shared.take(ablated.values[layer], ablated.rows[shared.base_rows[step.targets]])
        live = step.live[step.targets, :-1]
        rows, heads = np.flatnonzero(live.any(axis=1)), np.flatnonzero(live.any(axis=0))
        if not len(rows):
            return out
        queries, kept = step.targets[rows], network.index(heads)
        z_ablated = shared.replacements.values[layer, :, : network.z_width].unflatten(1, (-1, network.d_head))
        change = self._heads(layer, queries, heads) - shared.take(z_ablated[:, kept], shared.replacement_rows[queries])
        change *= network.index(live[rows][:, heads, None])
        w_o = network.layers[layer].w_o[kept].flatten(0, 1)
        if len(rows) == len(out):
            return out.addmm_(change.flatten(1), w_o)
        return out.index_add_(0, network.index(rows), change.flatten(1) @ w_o)

    def _z(self, outputs: NodeActivations, layer: int, rows: np.ndarray) -> ByHead:
        network = self.shared.network
        return self.shared.take(outputs.values[layer, :, : network.z_width], rows).unflatten(1, (-1, network.d_head))

    def _heads(self, index: int, queries: Cells, heads: Int[np.ndarray, " head"]) -> ByHead:
        """z of some heads at the query cells."""
        shared, step, network = self.shared, self.steps[index], self.shared.network
        layer = network.layers[index]
        every = len(heads) == network.n_heads
        q_heads = None if every else network.index(heads)
        kv_heads = None if every else network.index(heads // (network.n_heads // network.n_kv_heads))

        x = layer.norm1(self.stream_at(index, queries))
        q = layer.project(layer.q, x, q_heads, shared.rotation(index, queries))
        if step.reads_base:
            k, v = (
                shared.take(part if every else part[:, kv_heads], shared.base_rows)
                for part in shared.base.keys_values(index)
            )
        else:
            k, v = q.new_zeros(2, len(shared.tree), network.n_kv_heads if every else len(heads), network.d_head)
        if len(step.sources):
            if not np.array_equal(step.sources, queries):
                x = layer.norm1(self.stream_at(index, step.sources))
            sources, rotation = network.index(step.sources), shared.rotation(index, step.sources)
            for part, own in zip((k, v), layer.keys_values(x, kv_heads, rotation), strict=True):
                part.index_copy_(0, sources, own)
        return shared.attention(queries)(layer, q, k, v)


def advance_together(network: Network, runs: Sequence[LiveRun]) -> None:
    """Takes the runs through every layer, with their rows stacked in each MLP."""
    for index, layer in enumerate(network.layers):
        busy = [run for run in runs if len(run.steps[index].targets)]
        if not busy:
            continue
        inputs = [run.attend(index) for run in busy]
        outputs = layer.mlp(inputs[0] if len(busy) == 1 else torch.cat(inputs), network.at_once)
        for run, output in zip(busy, outputs.split([len(rows) for rows in inputs]), strict=True):
            run.add_mlp(index, output)
