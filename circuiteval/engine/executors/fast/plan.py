"""Which cells of a circuit-only or knockout run must be computed. Worked out on the host, before it starts."""

from dataclasses import dataclass

import numpy as np

from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.engine.prefix_tree import PrefixTree


@dataclass(frozen=True)
class Step:
    """One layer's work. Cells are given as sorted indices."""

    live: np.ndarray  # [cell, head]: nodes that compute, where the others are ablated; the MLP is last
    sources: np.ndarray  # cells whose stream differs from the base run's before the layer
    targets: np.ndarray  # cells whose stream differs after it
    reads_base: bool  # whether a target attends to a cell that isn't a source


def plan(batch: PromptBatch, tree: PrefixTree, intervention: Intervention, read: np.ndarray) -> list[Step]:
    """The steps that give the final stream at the cells marked in `read`."""
    changed = batch.mask(intervention.selection, tree.prompt, tree.position)
    live = ~changed if intervention.kind is RunKind.KNOCKOUT else changed.copy()
    if not batch.graph.mlps:
        live[..., -1] = True
    attends, altered = np.asarray(live[..., :-1].any(axis=-1)), np.asarray(changed.any(axis=-1))

    differs = [np.zeros(len(tree), dtype=bool)]
    for here, heads in zip(altered, attends, strict=True):
        differs.append(differs[-1] | here | (heads & tree.downstream(differs[-1])))

    steps, needed = [], read
    for layer in reversed(range(len(live))):
        targets = differs[layer + 1] & needed
        seen = tree.upstream(targets & attends[layer])
        needed = targets | seen
        sources = differs[layer] & needed
        steps.append(Step(live[layer], np.flatnonzero(sources), np.flatnonzero(targets), (seen & ~sources).any()))
    return steps[::-1]
