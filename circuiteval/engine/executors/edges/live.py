"""Circuit-only and knockout runs of edges, in which nodes compute from inputs of their own.

1. Each node that is computed leaves its change from its ablated value.
2. A destination reads the empty run's stream plus the changes along its kept edges. A knockout also sums all that its
   nodes write, as an ordinary forward pass does. There a destination that keeps most of its edges takes that sum, minus
   its ablated edges' changes. Subtracting nearly all would leave rounding noise, which a norm then magnifies.
3. Destinations with the same edges share one input. A port with no kept edge takes the empty run's q, k or v.

Where each node is needed is worked out on the host, from the logits downwards:

1. The logits are read at each prompt's scored position, or at every position.
2. A node's q input, or an MLP's input, is needed where the node is. Its k and v inputs are needed everywhere.
3. A source's change is needed wherever one of those edges is added or subtracted.
4. A circuit-only run computes a node only there. A knockout computes all, as their outputs add up to its stream.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Site
from circuiteval.engine.executors.edges.shared import Extent, SharedEdgeState
from circuiteval.engine.network import ByHead, Rows

HeadNumbers = Int[np.ndarray, " _head"]


class LiveEdgeRun:
    """The run that keeps the edges in `mask` or, in a knockout, ablates them. The logits are needed at `read`."""

    def __init__(
        self, shared: SharedEdgeState, graph: EdgeGraph, mask: Bool[np.ndarray, " edge"], knockout: bool, read: Extent
    ) -> None:
        self.shared = shared
        self.network = shared.network
        self.graph = graph
        self.knockout = knockout
        self.read = read
        kept = graph.matrix(~mask if knockout else mask)
        self.subtracts = (2 * kept.sum(axis=1) > graph.reach) & knockout  # for each destination
        # [destination, source]: the kept edges, or the ablated ones of a destination that subtracts.
        self.edges = kept ^ (graph.possible & self.subtracts[:, None])
        self.computed, self.wanted = self._extents()
        self.changes = {extent: shared.changes(extent, int((self.wanted >= extent).sum())) for extent in shared.regions}
        # A knockout's own stream, its MLP's input in the current block, and what its heads wrote before any norm.
        self.stream: dict[Extent, Rows] = {}
        self.mlp_input: dict[Extent, Rows] = {}
        self.written: dict[tuple[int, Extent], Rows] = {}

    def _extents(self) -> tuple[Int[np.ndarray, " source"], Int[np.ndarray, " source"]]:
        """Return the extent at which each source is computed, and that at which its change is wanted."""
        graph = self.graph
        wanted = self.edges[-1] * int(self.read)
        # For a circuit the two are one array, which the loop fills in place.
        computed = np.full_like(wanted, Extent.EVERYWHERE) if self.knockout else wanted
        if self.knockout:
            computed[graph.head_sources(graph.n_layers - 1).start :] = self.read
        for layer in reversed(range(graph.n_layers)):
            np.maximum(wanted, self.edges[graph.mlp_destination(layer)] * computed[graph.mlp_source(layer)], out=wanted)
            queries = computed[graph.head_sources(layer)]
            keys = np.where(queries > Extent.NOWHERE, Extent.EVERYWHERE, Extent.NOWHERE)
            ports = self.edges[graph.head_destinations(layer)] * np.concatenate([queries, keys, keys])[:, None]
            np.maximum(wanted, ports.max(axis=0), out=wanted)
        return computed, wanted

    def final_stream(self) -> Rows:
        """Run every block, and return the logits' input at the cells of `read`."""
        graph = self.graph
        if extent := Extent(self.computed[0]):
            region = self.shared.regions[extent]
            embedded = self.network.token_embedding(region.tokens)
            self._record(EMBEDDING, 0, extent, embedded)
            if self.knockout:
                positions = self.shared.tree.position[region.cells]
                self.stream = self._within(extent, self.network.add_positions(embedded, positions))
        for index in range(graph.n_layers):
            for extent in self.shared.regions:
                if len(heads := np.flatnonzero(self.computed[graph.head_sources(index)] == extent)):
                    self._run_heads(index, heads, extent)
            if extent := Extent(self.computed[graph.mlp_source(index)]):
                self._run_mlp(index, extent)
        subtracts = bool(self.subtracts[-1])
        (final,) = self._inputs(self._base(graph.n_layers, self.read, subtracts), self.edges[-1:], self.read, subtracts)
        return final

    def _within(self, extent: Extent, values: Tensor) -> dict[Extent, Tensor]:
        """Return values at the cells of an extent, and at those of the smaller one."""
        if extent is Extent.SCORED:
            return {extent: values}
        return {extent: values, Extent.SCORED: values.index_select(0, self.shared.scored_rows)}

    def _of_empty(self, values: Rows, extent: Extent) -> Rows:
        return values.index_select(0, self.shared.regions[extent].empty_rows)

    def _base(self, index: int, extent: Extent, own: bool) -> Rows:
        """Return the empty run's stream or this run's `own`, before the block that the run has reached."""
        return self.stream[extent] if own else self._of_empty(self.shared.empty.streams[index], extent)

    def _written(self, index: int, extent: Extent, own: bool) -> Rows:
        """Return what a block's heads write to that stream, before any norm."""
        return self.written[index, extent] if own else self._of_empty(self.shared.empty.written[index], extent)

    def _inputs(
        self, base: Rows, edges: Bool[np.ndarray, "input source"], extent: Extent, subtracts: bool
    ) -> Iterator[Tensor]:
        """Yield what destinations with these edges read."""
        changes = self.changes[extent]
        sign = -1 if subtracts else 1
        if not self.network.norms_attention:
            yield from changes.sums(base, edges, sign)
            return
        # Heads don't add up here. Each layer's are summed apart, and the norm is applied to that.
        by_layer = [self.graph.head_sources(index) for index in range(self.graph.n_layers)]
        direct = edges.copy()
        for heads in by_layer:
            direct[:, heads] = False
        for row, total in zip(edges, changes.sums(base, direct, sign), strict=True):
            for index, heads in enumerate(by_layer):
                if not row[heads].any():
                    continue
                written = self._written(index, extent, subtracts)
                norm = self.network.blocks[index].post_norm1
                if subtracts and row[heads].all():
                    read = self._written(index, extent, own=False)  # exact, where subtracting would leave noise
                else:
                    these = np.zeros_like(row[None])
                    these[0, heads] = row[heads]
                    (read,) = changes.sums(written, these, sign)
                total = total + (norm(read) - norm(written))
            yield total

    def _run_mlp(self, index: int, extent: Extent) -> None:
        block = self.network.blocks[index]
        destination = self.graph.mlp_destination(index)
        subtracts = bool(self.subtracts[destination])
        base = self.mlp_input[extent] if subtracts else self._of_empty(self.shared.empty.mlp_inputs[index], extent)
        (x,) = self._inputs(base, self.edges[None, destination], extent, subtracts)
        output = block.mlp(x)
        self._record(block.mlp_site, self.graph.mlp_source(index), extent, output)
        if self.knockout:
            self.stream = self._within(extent, self.stream[extent] + output)

    def _run_heads(self, index: int, heads: HeadNumbers, extent: Extent) -> None:
        network = self.network
        block = network.blocks[index]
        z = self.shared.regions[extent].attention(block, *self._projections(index, heads, extent))
        if self.knockout:
            # A knockout computes all of a block's heads and its MLP at one extent.
            written = block.o(z.flatten(1))
            middle, self.mlp_input[extent] = block.add_attention(self.stream[extent], written)
            self.stream = {extent: middle}
            if network.norms_attention:
                self.written |= {(index, e): rows for e, rows in self._within(extent, written).items()}
        sources = self.graph.head_sources(index).start + heads
        for wanted, where in self.shared.regions.items():
            if not len(some := np.flatnonzero(self.wanted[sources] == wanted)):
                continue
            own = (z if wanted is extent else z.index_select(0, self.shared.scored_rows))[:, network.upload(some)]
            chosen = network.upload(heads[some])
            ablated = self.shared.ablated[block.heads_site].unflatten(1, (network.n_heads, -1))
            own -= ablated[where.ablated_rows[:, None], chosen]
            slots = self.changes[wanted].slots_for(sources[some])
            self._copy_to_scored(sources[some], wanted, torch.bmm(own.transpose(0, 1), block.w_o[chosen], out=slots))

    def _record(self, site: Site, source: int, extent: Extent, output: Rows) -> None:
        """Record the change of an MLP, or of the token embedding."""
        if wanted := Extent(self.wanted[source]):
            output = output if wanted is extent else output.index_select(0, self.shared.scored_rows)
            rows = self.shared.regions[wanted].ablated_rows
            sources = np.array([source])
            slots = self.changes[wanted].slots_for(sources)
            torch.sub(output, self.shared.ablated[site].index_select(0, rows), out=slots[0])
            self._copy_to_scored(sources, wanted, slots)

    def _copy_to_scored(self, sources: Int[np.ndarray, " source"], extent: Extent, changes: Tensor) -> None:
        if extent is Extent.EVERYWHERE:
            torch.index_select(changes, 1, self.shared.scored_rows, out=self.changes[Extent.SCORED].slots_for(sources))

    def _projections(self, index: int, heads: HeadNumbers, extent: Extent) -> list[ByHead]:
        """Return q at the extent's cells, and k and v at all of the tree's, for each of these query heads."""
        shared = self.shared
        network = self.network
        block = network.blocks[index]
        ports = np.arange(len(self.edges))[self.graph.head_destinations(index)].reshape(3, -1)[:, heads]
        edges = self.edges[ports]
        subtracts = self.subtracts[ports]
        live = edges.any(axis=2) | subtracts
        weights = [heads, *[heads // (network.n_heads // network.n_kv_heads)] * 2]  # whose each port uses
        extents = [extent, Extent.EVERYWHERE, Extent.EVERYWHERE]
        outs = []
        for port, rows in enumerate([shared.regions[extent].empty_rows, shared.empty_rows, shared.empty_rows]):
            if live[port].all() and len(rows) == len(shared.regions[extents[port]].cells):
                outs.append(shared.empty.streams[0].new_empty(len(rows), len(heads), network.d_head))
            else:
                outs.append(shared.empty.projected(index, port)[rows[:, None], network.upload(weights[port])])

        # By what they start from, then by their edges, then by port: the heads that read one input.
        readers: dict[tuple[Extent, bool], dict[bytes, dict[int, list[int]]]] = defaultdict(dict)
        for port, head in np.argwhere(live).tolist():
            alike = readers[extents[port], bool(subtracts[port, head])].setdefault(edges[port, head].tobytes(), {})
            alike.setdefault(port, []).append(head)
        for (where, own), by_edges in readers.items():
            region = shared.regions[where]
            distinct = np.stack([np.frombuffer(row, dtype=bool) for row in by_edges])
            inputs = map(block.norm1, self._inputs(self._base(index, where, own), distinct, where, own))
            for by_port, x in zip(by_edges.values(), inputs, strict=True):
                for port, some in by_port.items():
                    chosen, whose = network.upload(np.stack([some, weights[port][some]]))
                    projected = block.project(block.ports[port], x, whose, region.rotations[index])
                    outs[port][slice(None) if len(outs[port]) == len(x) else region.index[:, None], chosen] = projected
        return outs
