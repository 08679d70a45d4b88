"""Every head's, MLP's or neuron's attribution, from one forward and backward pass over the distinct cells."""

from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import EMBEDDING, NEURONS, Site
from circuiteval.engine.attribution.fast_base import FastAttribution, Folds, Places
from circuiteval.engine.batch import Activations, BySite, PromptBatch
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.intervention import Objective
from circuiteval.engine.network import Block, Rows
from circuiteval.engine.prefix_tree import PrefixTree


class FastNodeAttribution(FastAttribution):
    """`start` has the ablated token embeddings, from which EAP-IG's steps set out."""

    def __init__(
        self,
        engine: Engine,
        batch: PromptBatch,
        objective: Objective,
        folds: Folds,
        places: Places,
        start: Activations | None,
    ) -> None:
        super().__init__(engine, batch, objective, folds, places)
        self.start = start
        self.tree = PrefixTree(batch.sequences, [batch.replacements.rows, self.group, *([start.rows] if start else [])])
        self.attention = Attention(self.network, self.tree, np.arange(len(self.tree)))

    def by_group(self) -> Float[Tensor, "group node"]:
        network = self.network
        tree = self.tree
        sites = self.batch.graph.sites
        in_group = network.upload(tree.pick(self.group) == np.arange(self.n_groups)[:, None]).to(self.dtype)
        embedded = network.token_embedding(network.upload(tree.pick(tree.tokens)))
        full = self._forward(embedded)[0] if self.start else None
        sums = torch.zeros(self.n_groups, len(self.batch.graph), dtype=self.dtype, device=network.device)
        by_site = sums.split([site.units for site in sites], dim=1)
        for alpha in self.objective.alphas:
            moved = self._at_cells(self.start, EMBEDDING).lerp(embedded, alpha) if self.start else embedded
            with torch.enable_grad():
                outputs, final = self._forward(moved.requires_grad_())
                gradients = torch.autograd.grad(self.gain(final), [outputs[site] for site in sites])
            for site, gradient, of_site in zip(sites, gradients, by_site, strict=True):
                change = (full or outputs)[site].to(self.dtype) - self._at_cells(self.batch.replacements, site)
                of_site += (in_group @ change.mul_(gradient)).unflatten(1, (site.units, -1)).sum(-1)
        return sums

    def _at_cells(self, activations: Activations, site: Site) -> Tensor:
        return self.network.take(activations.values[site], self.tree.pick(activations.rows))

    def _forward(self, embedded: Rows) -> tuple[BySite, Rows]:
        """Return every site's outputs, and the final stream at the scored cells."""
        network = self.network
        outputs = {}

        def mlp(block: Block, site: Site, stream: Rows) -> Rows:
            outputs[site] = block.neurons(stream)
            return block.mlp_output(outputs[site])

        stream = network.add_positions(embedded, self.tree.position)
        for layer, (block, rotation) in enumerate(
            zip(network.blocks, network.rotations(self.tree.position), strict=True)
        ):
            z = self.attention(block, *block.qkv(stream, rotation)).flatten(1)
            output = block.forward(stream, block.o(z), mlp=partial(mlp, block, NEURONS.at(layer, self.batch.graph)))
            outputs[block.heads_site] = z
            outputs[block.mlp_site] = output.mlp_output
            stream = output.stream
        return outputs, network.take(stream, self.target.pick(self.tree.of))
