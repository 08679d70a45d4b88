"""Circuit-only and knockout runs of nodes. Which cells they must compute is planned on the host, before the run.

1. Mark the cells where the intervention makes a node differ from the base run: the full run for a knockout, and
   the empty run for a circuit. None does in a beginning that the prompt shares with its whole reference.
2. Go up the layers. A cell differs after a layer if it differed before, if it is marked there, or if a live head
   there attends to a cell that differs.
3. Go down again from the cells that are read. A layer computes the cells that both differ and are needed.
   Whatever their live heads attend to is needed from the layer below.
4. All other cells are taken from the base run, so nothing is approximated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Int

from circuiteval.engine.batch import Activations, PromptBatch
from circuiteval.engine.executors.fast.base import Attention, EmptyRun, FullRun
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.engine.network import ByHead, Network, Rotation, Rows
from circuiteval.engine.prefix_tree import Cells, Marked, PrefixTree


@dataclass(frozen=True)
class LayerPlan:
    live: Bool[np.ndarray, "cell node"]  # the nodes that compute, where the others are ablated; the MLP is last
    before: Cells  # the needed cells whose stream differs from the base run's before the layer
    after: Cells  # those whose stream differs after it
    reads_base: bool  # whether a live head attends to a cell that hasn't changed


def by_layer(network: Network, selected: Bool[np.ndarray, "*where component"]) -> Bool[np.ndarray, "layer *where node"]:
    """Split a selection's marks by layer. The last node is the MLP, which is unmarked if it isn't in the graph."""
    nodes = np.moveaxis(selected.reshape(*selected.shape[:-1], len(network.blocks), -1), -2, 0)
    marks = np.zeros((*nodes.shape[:-1], network.n_heads + 1), dtype=bool)
    marks[..., : nodes.shape[-1]] = nodes
    return marks


def plan(
    network: Network, batch: PromptBatch, tree: PrefixTree, intervention: Intervention, read: Marked
) -> list[LayerPlan]:
    """Plan each layer's work towards the final stream at the cells marked in `read`."""
    changed = by_layer(network, batch.selected(intervention.selection, tree.prompt, tree.position))
    if intervention.selection is not None and (unchanged := batch.replacements.unchanged) is not None:
        changed[:, tree.pick(unchanged)] = False
    live = ~changed if intervention.kind is RunKind.KNOCKOUT else changed.copy()
    if batch.graph.sites == network.head_sites:
        live[..., -1] = True
    attends = np.asarray(live[..., :-1].any(axis=-1))
    altered = np.asarray(changed.any(axis=-1))

    differs = [np.zeros(len(tree), dtype=bool)]
    for here, heads in zip(altered, attends, strict=True):
        differs.append(differs[-1] | here | (heads & tree.downstream(differs[-1])))

    layers = []
    needed = read
    for layer in reversed(range(len(live))):
        after = differs[layer + 1] & needed
        seen = tree.upstream(after & attends[layer])
        needed = after | seen
        before = differs[layer] & needed
        reads_base = bool((seen & ~before).any())
        layers.append(LayerPlan(live[layer], np.flatnonzero(before), np.flatnonzero(after), reads_base))
    return layers[::-1]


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

    def rotation(self, layer: int, cells: Cells) -> Rotation | None:
        if (rotation := self._rotations[layer]) is None:
            return None
        return self.network.take(rotation[0], cells), self.network.take(rotation[1], cells)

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
        """Add the layer's attention and its ablated MLP outputs, and return the live MLP's input rows."""
        base = self.shared.base
        block = self.network.blocks[layer]
        cells = self.layers[layer].after
        before = self.stream_at(layer, cells)
        written = self._knockout(layer, cells, base) if isinstance(base, FullRun) else self._circuit(layer, cells, base)
        self.cells = cells
        self.stream, mlp_input = block.add_attention(before, written)
        live = self.layers[layer].live[cells, -1]
        if live.all():
            return mlp_input
        mlp_input = self.network.take(mlp_input, np.flatnonzero(live))
        ablated = self.shared.replacements.values[block.mlp_site]
        self._add(np.flatnonzero(~live), self.network.take(ablated, self.shared.replacement_rows[cells[~live]]))
        return mlp_input

    def add_mlp(self, layer: int, output: Rows) -> None:
        self._add(np.flatnonzero(self.layers[layer].live[self.cells, -1]), output)

    def _add(self, rows: np.ndarray, values: Rows) -> None:
        if len(rows) == len(self.stream):
            self.stream += values
        else:
            self.stream.index_add_(0, self.network.upload(rows), values)

    def _knockout(self, layer: int, cells: Cells, full: FullRun) -> Rows:
        """Return what the layer's heads write in a knockout."""
        network = self.network
        live = self.layers[layer].live[cells, :-1]
        if len(self.layers[layer].before) and live.any():
            z = self._heads(layer, cells, np.arange(network.n_heads))
        else:
            z = network.take(self._z(full.outputs, layer), self.shared.base_rows[cells])
        if not live.all():
            ablated = network.take(self._z(self.shared.replacements, layer), self.shared.replacement_rows[cells])
            z = torch.where(network.upload(live[..., None]), z, ablated)
        return network.blocks[layer].o(z.flatten(1))

    def _circuit(self, layer: int, cells: Cells, empty: EmptyRun) -> Rows:
        """Return what the layer's heads write in a circuit-only run: the empty run's sum, plus live heads' changes."""
        network = self.network
        out = network.take(empty.written[layer], empty.written_rows[self.shared.base_rows[cells]])
        live = self.layers[layer].live[cells, :-1]
        if not len(rows := np.flatnonzero(live.any(axis=1))):
            return out
        heads = np.flatnonzero(live.any(axis=0))
        kept = network.upload(heads)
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
            outputs = block.mlp(inputs[0] if len(busy) == 1 else torch.cat(inputs))
            for run, output in zip(busy, outputs.split([len(rows) for rows in inputs]), strict=True):
                run.add_mlp(layer, output)
