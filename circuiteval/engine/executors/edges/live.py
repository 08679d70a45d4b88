"""Circuit-only and knockout runs of edges, in which nodes compute from inputs of their own.

1. Each node that is computed leaves its change from its ablated value.
2. A destination reads the empty run's stream plus the changes along its kept edges. A knockout also sums all that its
   nodes write, as an ordinary forward pass does. There a destination that keeps most of its edges takes that sum, minus
   its ablated edges' changes. Subtracting nearly all would leave rounding noise, which a norm then magnifies.
3. Destinations with the same edges share one input. A port with no kept edge takes the empty run's q, k or v.
4. Where edges have positions, each class of cells has edges of its own, and so its own sums.

Where each node is needed is worked out on the host, for each class of cells and from the logits downwards:

1. The logits are read at each prompt's scored position, or at every position.
2. A node's q input, or an MLP's input, is needed where the node is. Its k and v inputs are needed everywhere.
3. A source's change is needed wherever one of those edges is added or subtracted.
4. A circuit-only run computes a node only there. A knockout computes all, as their outputs add up to its stream.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuiteval.circuits import EMBEDDING, EdgeGraph, Selection, Site
from circuiteval.engine.executors.edges.shared import Extent, SharedEdgeState, Span
from circuiteval.engine.network import ByHead, Heads, Rows

HeadNumbers = Int[np.ndarray, " _head"]
Extents = Int[np.ndarray, "cell_class source"]
Base = Callable[[Span, bool], Rows]  # what an input starts from: in the empty run, or with True in this one


class LiveEdgeRun:
    """The run that keeps the selected edges or, in a knockout, ablates them. The logits are needed at `read`."""

    def __init__(
        self, shared: SharedEdgeState, graph: EdgeGraph, selection: Selection | None, knockout: bool, read: Extent
    ) -> None:
        self.shared = shared
        self.network = shared.network
        self.graph = graph
        self.knockout = knockout
        self.read = read
        selected = shared.selected(selection)
        possible = graph.possible[:, None]
        kept = possible & ~selected if knockout else selected
        self.subtracts = (2 * kept.sum(axis=2) > graph.reach[:, None]) & knockout  # [destination, class]
        # [destination, class, source]: the kept edges, or the ablated ones where a destination subtracts.
        self.edges = kept ^ (possible & self.subtracts[..., None])
        self.computed_in, wanted_in = self._extents()
        self.computed = self.computed_in.max(axis=0)
        self.wanted = wanted_in.max(axis=0)
        self.changes = {extent: shared.changes(extent, int((self.wanted >= extent).sum())) for extent in shared.regions}
        # A knockout's own stream, its MLP's input in the current block, and what its heads wrote before any norm.
        self.stream: dict[Extent, Rows] = {}
        self.mlp_input: dict[Extent, Rows] = {}
        self.written: dict[tuple[int, Extent], Rows] = {}

    def _extents(self) -> tuple[Extents, Extents]:
        """Return the extent at which each source is computed, and that at which its change is wanted."""
        graph = self.graph
        wanted = np.zeros(self.edges.shape[1:], dtype=np.int8)
        for span in self.shared.regions[self.read].spans:
            wanted[span.cell_class] = self.edges[-1, span.cell_class] * int(self.read)
        # For a circuit the two are one array, which the loop fills in place.
        computed = np.full_like(wanted, Extent.EVERYWHERE) if self.knockout else wanted
        if self.knockout:
            computed[:, graph.head_sources(graph.n_layers - 1).start :] = self.read
        for layer in reversed(range(graph.n_layers)):
            mlp = _widest(computed[:, graph.mlp_source(layer), None])
            np.maximum(wanted, self.edges[graph.mlp_destination(layer)] * mlp, out=wanted)
            queries = _widest(computed[:, graph.head_sources(layer)]).T
            keys = np.zeros_like(queries)
            keys[queries.any(axis=1)] = Extent.EVERYWHERE
            ports = self.edges[graph.head_destinations(layer)] * np.concatenate([queries, keys, keys])[..., None]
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
        spans = self.shared.regions[self.read].spans
        (final,) = self._inputs(partial(self._stream, graph.n_layers), self.edges[-1:], self.subtracts[-1], spans)
        return final

    def _within(self, extent: Extent, values: Tensor) -> dict[Extent, Tensor]:
        """Return values at the cells of an extent, and at those of the smaller one."""
        if extent is Extent.SCORED:
            return {extent: values}
        return {extent: values, Extent.SCORED: values.index_select(0, self.shared.scored_rows)}

    def _of_empty(self, values: Rows, span: Span) -> Rows:
        return values.index_select(0, self.shared.regions[span.extent].empty_rows[span.rows])

    def _stream(self, index: int, span: Span, own: bool) -> Rows:
        """Return the empty run's stream or this run's `own`, before the block that the run has reached."""
        return self.stream[span.extent][span.rows] if own else self._of_empty(self.shared.empty.streams[index], span)

    def _mlp_input(self, index: int, span: Span, own: bool) -> Rows:
        """Return that stream where the block's MLP reads it."""
        empty = self.shared.empty
        return self.mlp_input[span.extent][span.rows] if own else self._of_empty(empty.mlp_inputs[index], span)

    def _written(self, index: int, span: Span, own: bool) -> Rows:
        """Return what a block's heads write to that stream, before any norm."""
        empty = self.shared.empty
        return self.written[index, span.extent][span.rows] if own else self._of_empty(empty.written[index], span)

    def _inputs(
        self,
        base: Base,
        edges: Bool[np.ndarray, "input cell_class source"],
        subtracts: Bool[np.ndarray, " cell_class"],
        spans: Sequence[Span],
    ) -> Iterator[Tensor]:
        """Yield what destinations with these edges read, at the rows of some spans."""
        joined = _joined(spans, edges, subtracts)
        by_span = [self._sums(base, edges[:, at.cell_class], bool(subtracts[at.cell_class]), at) for at in joined]
        for parts in zip(*by_span, strict=True):
            yield parts[0] if len(parts) == 1 else torch.cat(parts)

    def _sums(
        self, base_of: Base, edges: Bool[np.ndarray, "input source"], subtracts: bool, span: Span
    ) -> Iterator[Tensor]:
        """Yield what destinations with these edges read in one span."""
        base = base_of(span, subtracts)
        sums = partial(self.changes[span.extent].sums, sign=-1 if subtracts else 1, rows=span.rows)
        if not self.network.norms_attention:
            yield from sums(base, edges)
            return
        # Heads don't add up here. Each layer's are summed apart, and the norm is applied to that.
        by_layer = [self.graph.head_sources(index) for index in range(self.graph.n_layers)]
        direct = edges.copy()
        for heads in by_layer:
            direct[:, heads] = False
        for row, total in zip(edges, sums(base, direct), strict=True):
            for index, heads in enumerate(by_layer):
                if not row[heads].any():
                    continue
                written = self._written(index, span, subtracts)
                norm = self.network.blocks[index].post_norm1
                if subtracts and row[heads].all():
                    read = self._written(index, span, own=False)  # exact, where subtracting would leave noise
                else:
                    these = np.zeros_like(row[None])
                    these[0, heads] = row[heads]
                    (read,) = sums(written, these)
                total = total + (norm(read) - norm(written))
            yield total

    def _run_mlp(self, index: int, extent: Extent) -> None:
        block = self.network.blocks[index]
        destination = self.graph.mlp_destination(index)
        source = self.graph.mlp_source(index)
        region = self.shared.regions[extent]
        spans = [span for span in region.spans if self.computed_in[span.cell_class, source]]
        base = partial(self._mlp_input, index)
        (x,) = self._inputs(base, self.edges[None, destination], self.subtracts[destination], spans)
        output = block.mlp(x)
        if len(spans) < len(region.spans):
            # Nothing that is needed reads the other rows.
            rows = self.network.upload(np.r_[tuple(span.rows for span in spans)])
            output = x.new_zeros(len(region.cells), x.shape[1]).index_copy_(0, rows, output)
        self._record(block.mlp_site, source, extent, output)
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
            own -= _pick(ablated, where.ablated_rows, chosen)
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
        live = edges.any(axis=(2, 3)) | subtracts.any(axis=2)
        weights = [heads, *[heads // (network.n_heads // network.n_kv_heads)] * 2]  # whose each port uses
        extents = [extent, Extent.EVERYWHERE, Extent.EVERYWHERE]
        outs = []
        for port, rows in enumerate([shared.regions[extent].empty_rows, shared.empty_rows, shared.empty_rows]):
            if live[port].all() and len(rows) == len(shared.regions[extents[port]].cells):
                outs.append(shared.empty.streams[0].new_empty(len(rows), len(heads), network.d_head))
            else:
                outs.append(_pick(shared.empty.projected(index, port), rows, network.upload(weights[port])))

        # By what they start from, then by their edges, then by port: the heads that read one input.
        readers: dict[tuple[Extent, bytes], dict[bytes, dict[int, list[int]]]] = defaultdict(dict)
        for port, head in np.argwhere(live).tolist():
            alike = readers[extents[port], subtracts[port, head].tobytes()].setdefault(edges[port, head].tobytes(), {})
            alike.setdefault(port, []).append(head)
        for (where, own), by_edges in readers.items():
            region = shared.regions[where]
            distinct = np.frombuffer(b"".join(by_edges), dtype=bool).reshape(-1, *edges.shape[2:])
            inputs = self._inputs(partial(self._stream, index), distinct, np.frombuffer(own, dtype=bool), region.spans)
            for by_port, x in zip(by_edges.values(), map(block.norm1, inputs), strict=True):
                for port, some in by_port.items():
                    chosen, whose = network.upload(np.stack([some, weights[port][some]]))
                    projected = block.project(block.ports[port], x, whose, region.rotations[index])
                    cells = slice(None) if port == 0 or region.is_whole_tree else region.index[:, None]
                    outs[port][cells, chosen] = projected
        return outs


def _pick(values: ByHead, rows: Int[Tensor, " row"], heads: Heads) -> ByHead:
    """Return some heads at some rows. Whole vectors are copied, where plain indexing goes number by number."""
    index = rows[:, None] * values.shape[1] + heads
    return values.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)


def _joined(spans: Sequence[Span], edges: np.ndarray, subtracts: np.ndarray) -> list[Span]:
    """Join neighbouring spans in which some inputs have the same edges, so that they take one sum."""
    joined = [spans[0]]
    for last, span in pairwise(spans):
        same_edges = np.array_equal(edges[:, last.cell_class], edges[:, span.cell_class])
        same_start = subtracts[last.cell_class] == subtracts[span.cell_class]
        if same_edges and same_start and last.rows.stop == span.rows.start:
            joined[-1] = span._replace(rows=slice(joined[-1].rows.start, span.rows.stop))
        else:
            joined.append(span)
    return joined


def _widest(extents: Int[np.ndarray, "cell_class node"]) -> Int[np.ndarray, "cell_class node"]:
    """Give each node its largest extent in every class that needs it, since it is computed at one extent."""
    return (extents > Extent.NOWHERE) * extents.max(axis=0)
