"""Random node sets to compare a circuit with."""

from collections import defaultdict

import numpy as np

from circuiteval.circuits.circuit import Node, NodeSet, Site, Universe, node_set


def random_sets(
    sites: NodeSet, universe: Universe, count: int, seed: int, match: str = "uniform", stream: int = 0
) -> list[NodeSet]:
    """Sets with as many heads and MLPs as `sites`; with `match="layer"`, as many in each layer.

    A smaller count gives the first of the same sets, and another `stream` gives others. Nodes take over the
    circuit's positions in order of depth, so a random set, too, acts early where the circuit does.
    """

    def stratum(node: Node) -> tuple[bool, int]:
        return node.is_mlp, node.layer if match == "layer" else 0

    pools, taken = defaultdict(list), defaultdict(list)
    for node in universe.nodes:
        pools[stratum(node)].append(node)
    for site in sites:
        taken[stratum(site.node)].append(site)
    rng = np.random.default_rng([seed, 5, stream])
    return [
        node_set(
            Site(pools[key][i], site.at)
            for key, alike in taken.items()
            for i, site in zip(np.sort(rng.choice(len(pools[key]), len(alike), replace=False)), alike, strict=True)
        )
        for _ in range(count)
    ]
