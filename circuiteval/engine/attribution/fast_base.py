"""What the fast attributions of nodes and of edges share: the cells of a batch, and whose scores each adds to.

A cell's gradient is summed over all the sequences that share it. So a cell that the ablation changes is shared only
within a *group*, whose cells lie in one fold and in the same places.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.circuits.components import Positions
from circuiteval.engine.attribution.relevance import relevance_network
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.base import BatchJob, FastBase
from circuiteval.engine.intervention import Objective
from circuiteval.engine.network import Rows

Folds = Int[np.ndarray, " chosen"]  # numbered from 0, for each prompt
Places = Sequence[Positions]  # each is the tokens that have any of some names
NO_GROUP = -1  # of the cells that the ablation leaves as they are, which have no change to score


def place_grid(batch: PromptBatch, places: Places) -> Bool[np.ndarray, "sequence position place"]:
    """Mark each place's tokens. With no places, all tokens are one."""
    return np.stack([*map(batch.is_named, places)] or [np.ones(batch.shape, dtype=bool)], axis=-1)


class FastAttribution(BatchJob):
    """The attributions of one batch."""

    def __init__(self, engine: Engine, batch: PromptBatch, objective: Objective, folds: Folds, places: Places) -> None:
        network = relevance_network(engine.model, engine.network) if objective.relp else engine.network
        super().__init__(FastBase(network, engine.cache), batch, objective.readout)
        self.objective = objective
        self.dtype = torch.promote_types(network.dtype, torch.float32)

        present, fold = np.unique(folds[batch.target.owner], return_inverse=True)
        keys = np.dstack([np.broadcast_to(fold[:, None], batch.shape), place_grid(batch, places)])
        groups, group = np.unique(keys.reshape(-1, keys.shape[-1]), axis=0, return_inverse=True)
        self.n_groups = len(groups)
        self.group = group.reshape(batch.shape)
        if (unchanged := batch.replacements.unchanged) is not None:
            self.group[unchanged] = NO_GROUP
        in_fold = groups[:, 0] == np.arange(len(present))[:, None]
        self._adds_to = network.upload(in_fold[:, None] * groups[:, 1:].T).to(self.dtype)  # [fold, place, group]

    def sums(self) -> Float[Tensor, "fold place component"]:
        """Return the sums of the attributions, for the folds that the batch has."""
        if self.objective.readout:
            _ = self.full_logprobs  # they are made now, outside autograd
        return (self._adds_to / len(self.objective.alphas)) @ self.by_group()

    def by_group(self) -> Float[Tensor, "group component"]:
        """Return each group's attributions, summed over the objective's alphas."""
        raise NotImplementedError

    def gain(self, final: Rows) -> Tensor:
        """Return the objective summed over the prompts, from the final stream at the scored cells."""
        (readouts,) = self.score(final[None])
        return self.objective.gain(readouts).sum()
