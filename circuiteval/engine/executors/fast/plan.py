"""Which cells of a circuit-only or knockout run must be computed. Worked out on the host, before it starts."""

from dataclasses import dataclass

import numpy as np

from circuiteval.engine.batch import Chunk
from circuiteval.engine.intervention import Intervention, Kind
from circuiteval.engine.prefix_tree import Cells


@dataclass(frozen=True)
class Step:
    """One layer's work. Cells are given as sorted indices."""

    live: np.ndarray  # [cell, head]: nodes that compute, where the others are ablated; the MLP is last
    sources: np.ndarray  # cells whose stream differs from the base run's before the layer
    targets: np.ndarray  # cells whose stream differs after it
    reads_base: bool  # whether a target attends to a cell that isn't a source


def plan(chunk: Chunk, cells: Cells, intervention: Intervention, read: np.ndarray) -> list[Step]:
    """The steps that give the final stream at the cells marked in `read`."""
    changed = chunk.mask(intervention.sites, cells.prompt, cells.position)
    live = ~changed if intervention.kind is Kind.KNOCKOUT else changed.copy()
    if not chunk.universe.mlps:
        live[..., -1] = True
    attends, altered = np.asarray(live[..., :-1].any(axis=-1)), np.asarray(changed.any(axis=-1))

    differs = [np.zeros(len(cells), dtype=bool)]
    for here, heads in zip(altered, attends, strict=True):
        differs.append(differs[-1] | here | (heads & cells.downstream(differs[-1])))

    steps, needed = [], read
    for layer in reversed(range(len(live))):
        targets = differs[layer + 1] & needed
        seen = cells.upstream(targets & attends[layer])
        needed = targets | seen
        sources = differs[layer] & needed
        steps.append(Step(live[layer], np.flatnonzero(sources), np.flatnonzero(targets), (seen & ~sources).any()))
    return steps[::-1]
