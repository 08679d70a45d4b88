"""The loss of a run under gates, and its gradient in them.

1. A component carries `mask * live + (1 - mask) * ablated`. Without places, its mask is its gate.
2. With places it has a gate for each. Its mask at a token is 1 minus the product of `1 - gate` over the places that
   hold the token. So gates of 0 and 1 give just the run of the circuit that has those pairs.
3. Tokens in the same places form a class, and have the same masks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.attribution.fast_base import Places, place_grid
from circuiteval.engine.attribution.gradients import HOOKS_COST, PLAIN_EDGES_COST, gradient_fault
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.base import FastBase
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.masks.fast_edges import ByClass, Classes, FastEdgeMasks, LogitsLoss
from circuiteval.engine.target import Readouts
from circuiteval.prompts import END

Gates = Float[np.ndarray, " gate"]  # of all components at the first place, then at the second, and so on
Loss = Callable[[Readouts, Readouts], Float[Tensor, " prompt"]]  # from the readouts of a run and of the full one


@dataclass(eq=False)
class GatedRuns:
    """Runs of a runner's prompts under gates."""

    engine: Engine
    runner: InterventionRunner
    places: Places
    loss: Loss

    def __post_init__(self) -> None:
        engine = self.engine
        edges = isinstance(self.runner.graph, EdgeGraph)
        # Where a norm follows attention, the heads' changes don't add up.
        possible = edges and isinstance(self.runner.executor, FastBase) and not engine.network.norms_attention
        self.fast = possible and engine.passes_check("the gradients of edges' masks", self._fast_fault)
        self._cost = 1 if self.fast else PLAIN_EDGES_COST if edges else HOOKS_COST

    @torch.no_grad()
    def gradient(self, on: Indices, gates: Gates) -> tuple[float, Gates]:
        """Return the mean loss on some prompts, and its gradient. Either may be NaN or infinite."""
        on_device = upload(gates.astype(np.float32), self.engine.model.device)

        def work(part: slice) -> Tensor:
            return self._summed(self.runner.batch(on[part]), on_device)

        sums = self.runner.in_batches(on, work, self._cost, sharing=self.fast)
        mean = torch.stack(sums).sum(0).cpu().numpy().astype(float) / len(on)
        return float(mean[0]), mean[1:]

    def _summed(self, batch: PromptBatch, gates: Tensor) -> Tensor:
        """Return the summed loss of a batch, followed by its gradient."""
        covers, classes = _classes(batch, self.places)
        with torch.enable_grad():
            closed = 1 - gates.requires_grad_().view(covers.shape[1], -1)
            masks = torch.stack([1 - closed[upload(np.flatnonzero(each), gates.device)].prod(0) for each in covers])
        run = self._fast if self.fast else partial(self._plain, self.engine.plain_executor(batch.graph))
        loss, at_masks = run(batch, classes, masks.detach())
        return torch.cat([loss[None], *torch.autograd.grad(masks, gates, at_masks)])

    def _fast(self, batch: PromptBatch, classes: Classes, masks: ByClass) -> tuple[Tensor, ByClass]:
        job = FastEdgeMasks(FastBase(self.engine.network, self.engine.cache), batch, classes)
        return job.gradient(masks, self._of_logits(batch, job.full_logprobs))

    def _plain(
        self, executor: HooksExecutor, batch: PromptBatch, classes: Classes, masks: ByClass
    ) -> tuple[Tensor, ByClass]:
        _ = batch.replacements  # they are made now, outside autograd
        loss_of = self._of_logits(batch, executor.full_logprobs(batch))
        with torch.enable_grad():
            masks = masks.detach().requires_grad_()
            at_cells = masks[upload(classes, masks.device)] if len(masks) > 1 else masks[None]
            loss = loss_of(executor.masked_logits(batch, at_cells))
        return loss.detach(), torch.autograd.grad(loss, masks)[0]

    def _of_logits(self, batch: PromptBatch, full_logprobs: Tensor) -> LogitsLoss:
        score = partial(batch.target.score, readout=ReadoutLevel.VOCAB, full_logprobs=lambda: full_logprobs)
        full = score(full_logprobs)
        return lambda logits: self.loss(score(logits), full).sum()

    @torch.no_grad()
    def _fast_fault(self) -> str | None:
        """Say how far the fast gradient is off on the check's prompts, if it is more than rounding explains.

        Where all edges out of a source have one mask, their gradients add up to that of the source's own mask, which
        the model's own backward pass gives.
        """
        graph = self.runner.graph
        assert isinstance(graph, EdgeGraph)
        check = self.engine.check_runner(graph, self.runner.executor)
        batch = check.batch(np.arange(len(check.prompts)))
        _, classes = _classes(batch, [(END,)])
        device = self.engine.model.device
        by_source = torch.linspace(0.3, 0.7, 2 * len(graph.sources), device=device).view(2, -1)
        sources, _ = graph.ends(np.arange(len(graph)))
        _, fast = self._fast(batch, classes, by_source[:, upload(sources, device)])
        _, plain = self._plain(self.engine.hooks, batch, classes, by_source)
        summed = np.stack([np.bincount(sources, each) for each in fast.cpu().numpy()])
        return gradient_fault(summed, plain.cpu().numpy())


def _classes(batch: PromptBatch, places: Places) -> tuple[np.ndarray, Classes]:
    """Return which places each class lies in, and each token's class."""
    grid = place_grid(batch, places)
    covers, classes = np.unique(grid.reshape(-1, grid.shape[-1]), axis=0, return_inverse=True)
    return covers, classes.reshape(batch.shape)
