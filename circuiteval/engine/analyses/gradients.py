"""The gradient estimate of each node's, or each edge's, patching effect."""

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.batching import upload
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.hooks import HooksExecutor, NodeOutputs
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.readout import LogitReader, checked

GRADIENT_COST = 8  # a backward pass keeps every activation, so its batches are this much smaller
EDGE_GRADIENT_COST = 16  # and here, a copy of every earlier source for each layer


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


def attribute_edges(
    plain: PlainEdgeExecutor, runner: InterventionRunner, on: Indices
) -> Float[np.ndarray, "chosen edge"]:
    """LD's slope in the mask of kept edges, in the full run."""
    graph, network = runner.graph, plain.network
    assert isinstance(graph, EdgeGraph)
    possible = network.index(graph.possible)
    runner.batcher.progress.expect(len(on))

    def work(part: slice) -> np.ndarray:
        batch = runner.batch(on[part])
        with torch.no_grad():
            _ = batch.replacements
        kept = possible.to(network.dtype).repeat(len(batch.items), 1, 1).requires_grad_()
        with torch.enable_grad():
            ld = LogitReader(batch.items, network.device).ld(plain.forward(batch, kept))
            (slopes,) = torch.autograd.grad(ld.sum(), kept)
        checked(slopes.abs(), "gradient")
        runner.batcher.progress.advance(len(batch.items))
        return slopes[:, possible].float().cpu().numpy()

    return np.concatenate(runner.batcher.map(runner.lengths[on].tolist(), work, EDGE_GRADIENT_COST * runner.shrink))
