"""A causal trace in which each site starts at its own layer and token, from the noised run."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.network.affine import Affine
from circuiteval.engine.network.network import Network
from circuiteval.engine.readout import UNEMBEDDED_AT_ONCE, checked
from circuiteval.engine.tracing.restores import ATTENTION, MLP, RESIDUAL, Noised, Restore

KEYS, VALUES = "keys", "values"
CLEAN, NOISED = 0, slice(1, None)  # along the draws of the base run

Streams = Float[Tensor, "site draw _position d_model"]  # at the positions from some token to the end
Visit = Callable[[str, Tensor], Tensor]  # sees each part of a block, may change it in place, and returns it


class FastTracer:
    def __init__(self, network: Network, noised: Noised) -> None:
        self.network, self.noised = network, noised
        self.length = len(noised.completion.fed)
        positions = np.arange(self.length)
        embedded = network.embed(np.array(noised.completion.fed), positions)
        self.visible = network.visible(positions[:, None] - positions)
        self.base: dict[tuple[str, int], Tensor] = {}  # by part and layer, [draw, position, ...]
        stream = torch.cat([embedded[None], embedded + noised.noise])[None]
        self._keep(-1, RESIDUAL, stream)
        for index in range(len(network.blocks)):
            stream = self._layer(index, stream, self.length, partial(self._keep, index))
        probabilities = self._read(stream)[0]
        self.clean_probability, self.noised_probability = float(probabilities[CLEAN]), probabilities[NOISED]

    def restore(self, sites: Sequence[Restore]) -> Float[Tensor, "site draw"]:
        """Return the answer's probability after each restore. All must be at one token."""
        token, depth, n_read = sites[0].token, len(self.network.blocks), len(self.noised.completion.answer)
        order = sorted(range(len(sites)), key=lambda i: _start(sites[i]))
        ordered = [sites[i] for i in order]
        stream = self.base[RESIDUAL, -1][None, NOISED, token:][:0]
        for index in range(_start(ordered[0]), depth + 1):
            if joining := [site for site in ordered if _start(site) == index]:
                begun = self.base[RESIDUAL, index - 1][NOISED, -stream.shape[2] :].repeat(len(joining), 1, 1, 1)
                self._patch(joining, index - 1, RESIDUAL, begun)
                stream = torch.cat([stream, begun])
            if index < depth:
                # Of the last layer, only the positions that predict the answer are read.
                wanted = n_read if index == depth - 1 else self.length - token
                stream = self._layer(index, stream, wanted, partial(self._patch, ordered[: len(stream)], index))
        return self._read(stream)[self.network.upload(np.argsort(order))]

    def _keep(self, index: int, part: str, value: Tensor) -> Tensor:
        self.base[part, index] = value[0]
        return value

    def _patch(self, sites: Sequence[Restore], index: int, part: str, value: Tensor) -> Tensor:
        first = self.length - value.shape[2]
        for row, site in enumerate(sites):
            if site.kind == part and index in site.layers and site.token >= first:
                at = self.noised.positions(site.token)
                value[row, :, at.start - first : at.stop - first] = self.base[part, index][CLEAN, at.start : at.stop]
        return value

    def _layer(self, index: int, stream: Streams, wanted: int, visit: Visit) -> Streams:
        """Return the stream after a block, at the last `wanted` positions."""
        network = self.network
        block = network.blocks[index]
        x = block.norm1(stream)
        first = self.length - stream.shape[2]

        def heads(port: Affine, rows: Tensor) -> Tensor:
            positions = np.tile(np.arange(self.length - rows.shape[2], self.length), rows.shape[0] * rows.shape[1])
            rotation = None if port is block.v else network.rotation(positions, block.rotary_kind)
            return block.project(port, rows.flatten(0, 2), None, rotation).unflatten(0, rows.shape[:3])

        def with_past(part: str, own: Tensor) -> Tensor:
            visit(part, own)
            if not first:
                return own
            return torch.cat([self.base[part, index][NOISED, :first].expand(len(own), -1, -1, -1, -1), own], dim=2)

        keys = with_past(KEYS, heads(block.k, x))
        values = with_past(VALUES, heads(block.v, x))
        q, k, v = (part.flatten(0, 1).transpose(1, 2) for part in (heads(block.q, x[:, :, -wanted:]), keys, values))
        z = block.attend(q, k, v, self.visible[block.window][-wanted:])
        before = stream[:, :, -wanted:]
        written = block.o(z.transpose(1, 2).flatten(2)).view(before.shape)
        after = block.forward(before, written, partial(visit, ATTENTION), lambda x: visit(MLP, block.mlp(x)))
        return visit(RESIDUAL, after.stream)

    def _read(self, stream: Streams) -> Float[Tensor, "site draw"]:
        answer = self.noised.completion.answer
        rows = stream[:, :, -len(answer) :].flatten(0, 2)
        targets = self.network.upload(np.tile(answer, len(rows) // len(answer)))
        parts = zip(rows.split(UNEMBEDDED_AT_ONCE), targets.split(UNEMBEDDED_AT_ONCE), strict=True)
        losses = [F.cross_entropy(self.network.logits(part).float(), each, reduction="none") for part, each in parts]
        return checked(-torch.cat(losses)).view(*stream.shape[:2], -1).sum(-1).exp()


def _start(site: Restore) -> int:
    """Return the first layer that a restore makes run differently."""
    return site.layers.start + (site.kind == RESIDUAL)
