"""Runs of nodes and neurons that go through the blocks, at the cells which their `plan` names.

A knockout computes whole layers, and sets what it ablates. Any other run starts from what the ablated heads and neurons
write, which the empty run has summed, and adds the changes of the few that are selected.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuiteval.engine.batch import Activations
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.executors.fast.base_runs import AttendingRun, EmptyNeuronRun, EmptyRun, FullRun
from circuiteval.engine.executors.fast.plan import LayerPlan
from circuiteval.engine.network import ByHead, Network, Neurons, Rotation, Rows, optional
from circuiteval.engine.prefix_tree import Cells, PrefixTree


@dataclass(eq=False)
class SharedState:
    """What the live runs on one batch share."""

    network: Network
    tree: PrefixTree
    base: FullRun | EmptyRun | EmptyNeuronRun  # a knockout's is the full run, and any other's the empty run
    replacements: Activations
    restored: FullRun | None  # in restored runs, where the selected outputs come from

    def __post_init__(self) -> None:
        self.base_rows = self.tree.pick(self.base.rows)
        self.replacement_rows = self.tree.pick(self.replacements.rows)
        self._rotations = self.network.rotations(self.tree.position)
        self._attention: dict[bytes, Attention] = {}

    def rotation(self, layer: int, cells: Cells) -> Rotation | None:
        if (rotation := self._rotations[layer]) is None:
            return None
        return self.network.take(rotation[0], cells), self.network.take(rotation[1], cells)

    def of_full(self, values: Tensor, cells: Cells) -> Tensor:
        """Return some cells' rows of a value of the run that is `restored`."""
        assert self.restored is not None
        return self.network.take(values, self.tree.pick(self.restored.rows)[cells])

    def attention(self, queries: Cells) -> Attention:
        key = queries.tobytes()
        if key not in self._attention:
            self._attention[key] = Attention(self.network, self.tree, queries)
        return self._attention[key]


class LiveRun:
    """One run, which holds the stream only at the cells where it differs from the base run's."""

    def __init__(self, shared: SharedState, layers: list[LayerPlan]) -> None:
        self.shared = shared
        self.network = shared.network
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
        stream = self.network.take(self.shared.base.streams[layer], self.shared.base_rows[cells])
        if len(own := np.flatnonzero(np.isin(cells, self.cells, kind="table"))):
            stream[self.network.upload(own)] = self.network.take(self.stream, np.searchsorted(self.cells, cells[own]))
        return stream

    def attend(self, layer: int) -> Rows:
        """Add the layer's attention and what it can of the MLP, and return the input rows for the whole MLP."""
        base = self.shared.base
        block = self.network.blocks[layer]
        plan = self.layers[layer]
        cells = plan.after
        before = self.stream_at(layer, cells)
        written = self._some_heads(layer, base) if isinstance(base, EmptyRun) else self._all_heads(layer, base)
        self.cells = cells
        self.stream, mlp_input = block.add_attention(before, written)
        if not (whole := plan.mlp[cells]).all():
            self._add(np.flatnonzero(~whole), self._ablated_mlp(layer, cells[~whole], mlp_input))
            return self.network.take(mlp_input, np.flatnonzero(whole))
        if len(plan.neurons):
            self.stream += self._mlp_without_neurons(layer, mlp_input)
            return mlp_input[:0]
        return mlp_input

    def add_mlp(self, layer: int, output: Rows) -> None:
        """Add the MLP's output at the rows that `attend` returned."""
        if len(output):
            self._add(np.flatnonzero(self.layers[layer].mlp[self.cells]), output)

    def _add(self, rows: np.ndarray, values: Rows) -> None:
        if len(rows) == len(self.stream):
            self.stream += values
        else:
            self.stream.index_add_(0, self.network.upload(rows), values)

    def _ablated_mlp(self, layer: int, cells: Cells, mlp_input: Rows) -> Rows:
        """Return the MLP's output at cells where it is ablated, but for any neurons that are selected."""
        shared = self.shared
        network = self.network
        block = network.blocks[layer]
        plan = self.layers[layer]
        rows = shared.replacement_rows[cells]
        if block.mlp_site in shared.replacements.values:
            return network.take(shared.replacements.values[block.mlp_site], rows)
        assert not isinstance(shared.base, FullRun)
        summed = network.take(shared.base.mlp_sums[layer], rows)
        if (selected := plan.placement.selected()[cells]).any():
            chosen = network.upload(plan.neurons)
            x = shared.of_full(shared.restored.mlp_inputs[layer], cells) if shared.restored else mlp_input
            change = block.neurons(x, chosen) - self._ablated_neurons(layer, chosen)
            change *= network.upload(selected)
            summed.addmm_(change, block.down.weight.T[chosen])
        return optional(block.post_norm2, summed)

    def _mlp_without_neurons(self, layer: int, mlp_input: Rows) -> Rows:
        """Return the MLP's output in a knockout of some of its neurons."""
        network = self.network
        block = network.blocks[layer]
        plan = self.layers[layer]
        chosen = network.upload(plan.neurons)
        selected = network.upload(plan.placement.selected()[self.cells])
        neurons = block.neurons(mlp_input)
        neurons[:, chosen] = torch.where(selected, self._ablated_neurons(layer, chosen), neurons[:, chosen])
        return block.mlp_output(neurons)

    def _ablated_neurons(self, layer: int, chosen: Int[Tensor, " _neuron"]) -> Neurons:
        values = self.shared.replacements.values[self.network.blocks[layer].neurons_site]
        return self.network.take(values.index_select(1, chosen), self.shared.replacement_rows[self.cells])

    def _all_heads(self, layer: int, base: AttendingRun) -> Rows:
        """Return what the layer's heads write where all run, though a knockout may then ablate some."""
        network = self.network
        cells = self.layers[layer].after
        live = self.layers[layer].heads[cells]
        if len(self.layers[layer].before) and live.any():
            z = self._heads(layer, cells, np.arange(network.n_heads))
        else:
            z = network.take(self._z(base.outputs, layer), self.shared.base_rows[cells])
        if not live.all():
            ablated = network.take(self._z(self.shared.replacements, layer), self.shared.replacement_rows[cells])
            z = torch.where(network.upload(live[..., None]), z, ablated)
        return network.blocks[layer].o(z.flatten(1))

    def _some_heads(self, layer: int, empty: EmptyRun) -> Rows:
        """Return what the layer's heads write where only the selected ones do: the empty run's, plus their changes."""
        network = self.network
        cells = self.layers[layer].after
        out = network.take(empty.written[layer], empty.written_rows[self.shared.base_rows[cells]])
        live = self.layers[layer].heads[cells]
        if not len(rows := np.flatnonzero(live.any(axis=1))):
            return out
        heads = np.flatnonzero(live.any(axis=0))
        kept = network.upload(heads)
        if full := self.shared.restored:
            z = self.shared.of_full(self._z(full.outputs, layer), cells[rows])[:, kept]
        else:
            z = self._heads(layer, cells[rows], heads)
        ablated = self._z(self.shared.replacements, layer)[:, kept]
        change = z - network.take(ablated, self.shared.replacement_rows[cells[rows]])
        change *= network.upload(live[rows][:, heads, None])
        w_o = network.blocks[layer].w_o[kept].flatten(0, 1)
        if len(rows) == len(out):
            return out.addmm_(change.flatten(1), w_o)
        return out.index_add_(0, network.upload(rows), change.flatten(1) @ w_o)

    def _z(self, outputs: Activations, layer: int) -> ByHead:
        return outputs.values[self.network.head_sites[layer]].unflatten(1, (self.network.n_heads, -1))

    def _heads(self, layer: int, queries: Cells, heads: Int[np.ndarray, " head"]) -> ByHead:
        """Return z of some heads at the query cells."""
        shared = self.shared
        network = self.network
        block = network.blocks[layer]
        changed = self.layers[layer].before
        every = len(heads) == network.n_heads
        kv_heads = None if every else network.upload(heads // (network.n_heads // network.n_kv_heads))

        x = block.norm1(self.stream_at(layer, queries))
        q = block.project(block.q, x, None if every else network.upload(heads), shared.rotation(layer, queries))
        if self.layers[layer].reads_base:
            of_base = shared.base.keys_values(layer)
            k, v = (network.take(part if every else part[:, kv_heads], shared.base_rows) for part in of_base)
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
        if busy := [run for run in runs if len(run.layers[layer].after)]:
            inputs = [run.attend(layer) for run in busy]
            if not any(map(len, inputs)):
                continue
            outputs = block.mlp(inputs[0] if len(busy) == 1 else torch.cat(inputs))
            for run, output in zip(busy, outputs.split([len(rows) for rows in inputs]), strict=True):
                run.add_mlp(layer, output)
