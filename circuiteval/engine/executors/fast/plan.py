"""Which cells of a circuit-only or knockout run must be computed. It is worked out on the host, before the run.

1. Mark the cells where the intervention makes a node differ from the base run: the full run for a knockout, and
   the empty run for a circuit. None does in a beginning that the prompt shares with its whole reference.
2. Go up the layers. A cell differs after a layer if it differed before, if it is marked there, or if a live head
   there attends to a cell that differs.
3. Go down again from the cells that are read. A layer computes the cells that both differ and are needed.
   Whatever their live heads attend to is needed from the layer below.
4. All other cells are taken from the base run, so nothing is approximated.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.engine.network import Network
from circuiteval.engine.prefix_tree import Cells, Marked, PrefixTree


@dataclass(frozen=True)
class LayerPlan:
    """One layer's work."""

    live: Bool[np.ndarray, "cell node"]  # the nodes that compute, where the others are ablated; the MLP is last
    before: Cells  # the needed cells whose stream differs from the base run's before the layer
    after: Cells  # those whose stream differs after it
    reads_base: bool  # whether a live head attends to a cell that hasn't changed


def by_layer(network: Network, selected: Bool[np.ndarray, "*where component"]) -> Bool[np.ndarray, "layer *where node"]:
    """Split a selection's marks by layer. The last node is the MLP, which is unmarked if it isn't in the graph."""
    depth = len(network.blocks)
    nodes = np.moveaxis(selected.reshape(*selected.shape[:-1], depth, -1), -2, 0)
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
