"""Random edge circuits. They must be connected: uniformly drawn edges prune to nothing, and anything beats them."""

import numpy as np

from circuiteval.circuits.components import PORTS
from circuiteval.circuits.edge_numbering import EdgeNumbering

FEWEST_PATHS = 32  # drawn at a time


def with_other_heads(graph: EdgeNumbering, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a value for each edge, such as a mask, with each layer's heads permuted."""
    sources = np.arange(len(graph.sources))
    destinations = np.arange(len(graph.destinations))
    for layer in range(graph.n_layers):
        order = rng.permutation(graph.n_heads)
        heads = graph.head_sources(layer)
        ports = graph.head_destinations(layer)
        sources[heads] = sources[heads][order]
        destinations[ports] = destinations[ports].reshape(len(PORTS), -1)[:, order].ravel()
    return graph.matrix(like)[np.ix_(destinations, sources)][graph.possible]


def joined_paths(graph: EdgeNumbering, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return as many edges as `like` has, all on random paths from the input to the logits.

    1. Draw paths backwards from the logits, each step along one of its node's incoming edges, all equally likely.
    2. Join them in turn, until the next would make too many edges, or every node is on one.
    3. Draw the edges that are still missing from those between the nodes so far. Each of them completes a path.
    4. If there aren't enough, which happens only to a circuit of a few edges, start again.

    Cutting input->M0 breaks most tasks. So where the circuit holds that edge, the first path is input->M0->logits.
    """
    size = int(like.sum())
    first_path = graph.first_edge[[graph.mlp_destination(0), -1]] + [0, graph.mlp_source(0)]
    given = [first_path] if like[first_path[0]] and size >= len(first_path) else []
    while True:
        mask, present = _paths_within(graph, size, given, rng)
        spare = np.flatnonzero((present[graph.owner, None] & present[:-1])[graph.possible] & ~mask)
        if len(spare) >= (missing := size - int(mask.sum())):
            mask[rng.choice(spare, missing, replace=False)] = True
            return mask


def _paths_within(
    graph: EdgeNumbering, size: int, given: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Join the given paths and random ones, up to `size` edges. Return masks of the edges and of their nodes."""
    mask = np.zeros(len(graph), dtype=bool)
    present = np.zeros(len(graph.sources) + 1, dtype=bool)
    present[[0, -1]] = True
    while not present.all():
        paths = random_paths(graph, max(FEWEST_PATHS, len(graph.sources) // 4), rng)
        for path in [*given, *paths]:
            path = path[path >= 0]
            size -= int((~mask[path]).sum())
            if size < 0:
                return mask, present
            mask[path] = True
            present[graph.ends(path)[0]] = True
    return mask, present


def random_paths(graph: EdgeNumbering, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw paths backwards from the logits, as edges by [path, step], with -1 once a path has reached the input."""
    first, ports = np.unique(graph.owner, return_index=True, return_counts=True)[1:]
    node = np.full(count, len(graph.sources))
    steps = []
    while node.any():
        destination = first[node - 1] + graph.n_heads * rng.integers(ports[node - 1])
        source = rng.integers(graph.reach[destination])
        steps.append(np.where(node > 0, graph.first_edge[destination] + source, -1))
        node = np.where(node > 0, source, 0)
    return np.stack(steps, axis=1)
