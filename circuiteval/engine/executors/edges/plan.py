"""Where each node of an edge run must be computed. It is worked out on the host, from the logits downwards.

1. A destination adds its kept edges to the empty run's stream. In a knockout, one that keeps most of its edges
   subtracts the ablated ones from the run's own stream instead. Subtracting nearly all would leave rounding noise,
   which a norm then magnifies.
2. The logits are read at each prompt's scored position, or at every position.
3. A node's q input, or an MLP's input, is needed where the node is. Its k and v inputs are needed everywhere.
4. A source's change from its ablated value is needed wherever one of those edges is added or subtracted.
5. A circuit-only run computes a node only there. A knockout computes all, as their outputs add up to its stream.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Int

from circuiteval.circuits import EdgeGraph


class Extent(IntEnum):
    """The positions at which something is needed."""

    NOWHERE = 0
    SCORED = 1
    EVERYWHERE = 2


@dataclass(frozen=True)
class EdgePlan:
    graph: EdgeGraph
    knockout: bool
    subtracts: Bool[np.ndarray, " destination"]
    edges: Bool[np.ndarray, "destination source"]  # the kept ones, or the ablated ones of a destination that subtracts
    read: Extent  # of the logits
    computed: Int[np.ndarray, " source"]  # the extent of each node
    wanted: Int[np.ndarray, " source"]  # the extent of its change


def plan(graph: EdgeGraph, mask: Bool[np.ndarray, " edge"], knockout: bool, read: Extent) -> EdgePlan:
    """Plan the run that keeps the edges in `mask` or, in a knockout, ablates them."""
    kept = graph.matrix(~mask if knockout else mask)
    subtracts = (2 * kept.sum(axis=1) > graph.reach) & knockout
    edges = kept ^ (graph.possible & subtracts[:, None])
    wanted = edges[-1] * int(read)
    # For a circuit the two are one array, which the loop fills in place.
    computed = np.full_like(wanted, Extent.EVERYWHERE) if knockout else wanted
    if knockout:
        computed[graph.head_sources(graph.n_layers - 1).start :] = read
    for layer in reversed(range(graph.n_layers)):
        np.maximum(wanted, edges[graph.mlp_destination(layer)] * computed[graph.mlp_source(layer)], out=wanted)
        queries = computed[graph.head_sources(layer)]
        keys = np.where(queries > Extent.NOWHERE, Extent.EVERYWHERE, Extent.NOWHERE)
        ports = edges[graph.head_destinations(layer)] * np.concatenate([queries, keys, keys])[:, None]
        np.maximum(wanted, ports.max(axis=0), out=wanted)
    return EdgePlan(graph, knockout, subtracts, edges, read, computed, wanted)
