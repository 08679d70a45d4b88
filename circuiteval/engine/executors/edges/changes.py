"""Each source's change from its ablated value, and the sums of them that destinations read."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.network.block import Rows

# Adding one source to one sum takes about as long as this many of a matrix product's cells.
COST_OF_ADDING = 8


class Changes:
    """The sources' changes at one set of cells."""

    def __init__(self, table: Float[Tensor, "slot row d_model"]) -> None:
        self.table = table
        self.sources: list[int] = []  # of the slots that are filled

    def slots_for(self, sources: Int[np.ndarray, " source"]) -> Float[Tensor, "source row d_model"]:
        """Return the next free slots, for the caller to fill with these sources' changes."""
        self.sources += sources.tolist()
        return self.table[len(self.sources) - len(sources) : len(self.sources)]

    def sums(self, base: Rows, edges: Bool[np.ndarray, "sum source"], sign: int) -> Iterator[Tensor]:
        """Yield, for each row of `edges`, `base` plus or minus those sources' changes. Don't write to the sums."""
        chosen = edges[:, self.sources]
        used = np.flatnonzero(chosen.any(axis=0))
        first, end = (used[0], used[-1] + 1) if len(used) else (0, 0)
        if COST_OF_ADDING * chosen.sum() > (end - first) * (len(chosen) + COST_OF_ADDING):
            weights = upload(chosen[:, first:end], base.device).to(base.dtype)
            sums = torch.addmm(base.flatten(), weights, self.table[first:end].flatten(1), alpha=sign)
            yield from sums.view(-1, *base.shape)
            return
        for row in chosen:
            total = base
            for slot in np.flatnonzero(row).tolist():
                total = torch.add(total, self.table[slot], alpha=sign, out=None if total is base else total)
            yield total
