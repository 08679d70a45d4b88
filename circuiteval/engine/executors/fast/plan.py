"""Which cells a run of nodes or neurons must compute. It is planned on the host, before the run.

1. Mark the cells where the intervention makes a node differ from the base run: the full run for a knockout, and
   else the empty run. None does in a beginning that the prompt shares with its whole reference.
2. Go up the layers. A cell differs after a layer if it differed before, if it is marked there, or if a live head
   there attends to a cell that differs.
3. Go down again from the cells that are read. A layer computes the cells that both differ and are needed.
   Whatever their live heads attend to is needed from the layer below.
4. All other cells are taken from the base run, so nothing is approximated.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from circuiteval.circuits import HEADS, MLPS, NEURONS
from circuiteval.engine.batch import Placement, PromptBatch
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.engine.prefix_tree import Cells, Marked, PrefixTree


@dataclass(frozen=True)
class LayerPlan:
    heads: Bool[np.ndarray, "cell head"]  # those that aren't ablated
    mlp: Marked  # where it runs with all of its neurons, though a knockout may then ablate some
    neurons: Int[np.ndarray, " neuron"]  # those that are selected at some cell
    placement: Placement  # of these neurons
    before: Cells  # the needed cells whose stream differs from the base run's before the layer
    after: Cells  # those whose stream differs after it
    reads_base: bool  # whether a live head attends to a cell that hasn't changed


def plan(batch: PromptBatch, tree: PrefixTree, intervention: Intervention, read: Marked) -> list[LayerPlan]:
    """Plan each layer's work towards the final stream at the cells marked in `read`."""
    graph = batch.graph
    knockout = intervention.kind is RunKind.KNOCKOUT
    place, covers = batch.placement(intervention.selection, tree.prompt, tree.position)
    if intervention.selection is not None and (unchanged := batch.replacements.unchanged) is not None:
        covers[tree.pick(unchanged)] = False
    by_kind = {kind: graph.nodes.by_layer(place, kind) for kind in graph.kinds}

    altered = np.zeros((graph.n_layers, len(tree)), dtype=bool)
    for here, places in zip(altered, place.reshape(graph.n_layers, -1), strict=True):
        here[:] = covers[:, np.bincount(places, minlength=covers.shape[1]) > 0].any(axis=1)
    live = ~covers if knockout else covers
    heads = np.ones((*altered.shape, graph.n_heads), dtype=bool)
    if HEADS in by_kind:
        heads[:] = live[:, by_kind[HEADS]].swapaxes(0, 1)
    mlps = np.full_like(altered, knockout or NEURONS not in by_kind)
    if MLPS in by_kind:
        mlps[:] = live[:, by_kind[MLPS][:, 0]].T
    neuron_places = by_kind.get(NEURONS, np.empty((graph.n_layers, 0), dtype=place.dtype))
    # A restored head gives its output in the full run, and reads nothing.
    attends = np.asarray(heads.any(axis=-1)) & (intervention.kind is not RunKind.RESTORED or HEADS not in by_kind)

    differs = [np.zeros(len(tree), dtype=bool)]
    for here, attending in zip(altered, attends, strict=True):
        differs.append(differs[-1] | here | (attending & tree.downstream(differs[-1])))

    layers = []
    needed = read
    for layer in reversed(range(graph.n_layers)):
        after = differs[layer + 1] & needed
        seen = tree.upstream(after & attends[layer])
        needed = after | seen
        before = differs[layer] & needed
        neurons = np.flatnonzero(neuron_places[layer])
        layers.append(
            LayerPlan(
                heads=heads[layer],
                mlp=mlps[layer],
                neurons=neurons,
                placement=Placement(neuron_places[layer, neurons], covers),
                before=np.flatnonzero(before),
                after=np.flatnonzero(after),
                reads_base=bool((seen & ~before).any()),
            )
        )
    return layers[::-1]
