"""The gradient estimate of each node's patching effect."""

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.engine.batching import upload
from circuiteval.engine.executors.hooks import HooksExecutor, NodeOutputs
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.readout import LogitReader, checked

GRADIENT_COST = 8  # a backward pass keeps every activation, so its batches are this much smaller


def attribute(hooks: HooksExecutor, runner: InterventionRunner, on: Indices) -> Float[np.ndarray, "node chosen"]:
    """In the graph's order: (output − ablated output) · ∂LD/∂output, over all positions."""
    graph = runner.graph

    def work(part: slice) -> np.ndarray:
        batch = runner.batch(on[part])
        with torch.no_grad():
            replacements = batch.replacements
        rows = upload(replacements.rows, hooks.device)
        shape = (graph.n_layers, len(batch.items), 1, graph.n_heads + graph.mlps, 1)
        # Each dial moves one node away from its ablated value, so LD's slope in it is the attribution.
        dials = torch.zeros(shape, device=hooks.device, requires_grad=True)

        def edit(layer: int, heads: slice, features: slice, output: NodeOutputs) -> NodeOutputs:
            away = output.detach() - replacements.values[layer, :, features][rows].view_as(output)
            return output + (dials[layer, :, :, heads] * away).to(output.dtype)

        with torch.enable_grad():
            logits = hooks.forward(batch.sequences, hooks.node_hooks(graph.mlps, edit))
            (slopes,) = torch.autograd.grad(LogitReader(batch.items, hooks.device).ld(logits).sum(), dials)
        checked(slopes.abs(), "gradient")
        return slopes[:, :, 0, :, 0].transpose(1, 2).flatten(0, 1).cpu().numpy()

    return np.concatenate(runner.batcher.map(runner.lengths[on].tolist(), work, GRADIENT_COST), axis=1).astype(float)
