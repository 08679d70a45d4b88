"""Neurons' activity, by which random sets are matched: how far their values lie from their ablated values."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.circuits import NEURONS
from circuiteval.circuits.components import Positions
from circuiteval.circuits.graph import Tenths
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import upload
from circuiteval.engine.intervention_runner import FittedRunner, InterventionRunner
from circuiteval.engine.target import checked


def tenths_of(runner: InterventionRunner, places: Sequence[Positions]) -> Tenths:
    """Return each neuron's tenth of its layer, by its activity at each set of positions."""
    graph = runner.graph
    tenths = {}
    for place, activity in zip(places, activity_of(runner, places), strict=True):
        ranks = activity.argsort(axis=1, kind="stable").argsort(axis=1)
        tenths[place] = np.zeros(len(graph), dtype=np.int8)
        graph.nodes.by_layer(tenths[place], NEURONS)[:] = 10 * ranks // ranks.shape[1]
    return tenths


@torch.no_grad()
def activity_of(runner: InterventionRunner, places: Sequence[Positions]) -> Float[np.ndarray, "place layer neuron"]:
    """Return each neuron's mean absolute change from its ablated value, over the prompts and each set of positions."""
    sites = [site for site in runner.graph.sites if site.kind == NEURONS]
    sums = np.zeros((len(places), len(sites), sites[0].units))
    counts = np.zeros(len(places))

    def add(part: slice) -> None:
        batch = _batch(runner, np.arange(len(runner.prompts))[part])
        is_token = np.arange(batch.shape[1]) < np.array([[len(tokens)] for tokens in batch.sequences])
        cells = np.stack([batch.is_named(place) if place else is_token for place in places])
        # A prompt counts once, however many continuations it has.
        owner = batch.target.owner
        cells = (cells / np.bincount(owner)[owner, None]).reshape(len(places), -1)
        weights = upload(cells.astype(np.float32), batch.device)
        ablated = batch.replacements
        full = runner.executor.outputs(batch.sequences, runner.graph.sites, keep=False, shared=batch.shared)
        changes = ((full.of(site).float() - ablated.of(site).float()).abs().view(-1, site.units) for site in sites)
        sums[:] += checked(torch.stack([weights @ each for each in changes], dim=1), "activity").cpu().numpy()
        counts[:] += cells.sum(axis=1)

    runner.batcher.map(runner.sizes.tolist(), add, runner.shrink)
    return sums / np.maximum(counts, 1)[:, None, None]


def _batch(runner: InterventionRunner, indices: np.ndarray) -> PromptBatch:
    """Return a batch with its ablated values. Fitted ones differ for each set, so these are where all fits start."""
    if isinstance(runner, FittedRunner):
        return runner.fitter.batch([runner.prompts.items[i] for i in indices], runner.fitter.start)
    return runner.batch(indices)
