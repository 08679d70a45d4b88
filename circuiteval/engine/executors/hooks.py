"""The executor that defines the right answer: whole forward passes through TransformerLens."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batch import NodeActivations, PromptBatch
from circuiteval.engine.batching import ByteCache, padded, upload
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.readout import LogitReader, Readouts, log_softmax
from circuiteval.models.model import Model
from circuiteval.prompts import Tokens

Logits = Float[Tensor, "prompt *position vocabulary"]
Hook = tuple[str, Callable[..., Tensor | None]]
NodeOutputs = Float[Tensor, "prompt position node feature"]  # of a layer's heads, or of its MLP as one node


class _Reached(Exception):
    """Ends a forward pass at the point that is read."""


class HooksExecutor:
    name = "hooks"

    def __init__(self, model: Model, cache: ByteCache) -> None:
        self.model, self.cache, self.device, self.n_layers = model, cache, model.device, model.info.n_layers
        self.z_width = model.info.n_heads * model.bridge.cfg.d_head

    def width(self, mlps: bool) -> int:
        """Of a row of `NodeActivations`."""
        return self.z_width + (self.model.bridge.cfg.d_model if mlps else 0)

    def forward(self, sequences: Sequence[Tokens], hooks: Sequence[Hook] = (), every: bool = False) -> Logits:
        """The last token's logits; with `every`, those of each position."""
        last = upload(np.array([len(tokens) - 1 for tokens in sequences]), self.device)

        def keep_last(stream: Tensor, hook: Any) -> Tensor:
            return stream[torch.arange(len(last), device=self.device), last][:, None]

        with self.model.bridge.hooks(fwd_hooks=[*hooks, *([] if every else [("unembed.hook_in", keep_last)])]):
            logits = self.model.bridge(upload(padded(sequences), self.device), use_cache=False)
        return logits if every else logits[:, 0]

    def activations_at(self, point: str, sequences: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> Tensor | None:
        """Runs the model only as far as one hook point. None if the model never passes it."""
        kept = []

        def keep(value: Tensor, hook: Any) -> None:
            kept.append(value.reshape(len(sequences), max(map(len, sequences)), -1))
            raise _Reached

        if point in self.model.bridge.hook_dict:
            with suppress(_Reached):
                self.forward(sequences, [*hooks, (point, keep)])
        return kept[0] if kept else None

    def node_hooks(self, mlps: bool, edit: Callable[[int, slice, slice, NodeOutputs], Tensor | None]) -> list[Hook]:
        """Hooks that call `edit(layer, heads, width, output)` on each layer's heads, and its MLP if asked.

        `heads` selects those nodes in a `PromptBatch.mask`, and `width` their features in `NodeActivations.values`.
        """
        n_heads = self.model.info.n_heads

        def on_heads(layer: int, z: Tensor, hook: Any) -> Tensor | None:
            return edit(layer, slice(0, n_heads), slice(0, self.z_width), z)

        def on_mlp(layer: int, out: Tensor, hook: Any) -> Tensor | None:
            edited = edit(layer, slice(n_heads, None), slice(self.z_width, None), out[:, :, None])
            return None if edited is None else edited[:, :, 0]

        points = {"attn.hook_z": on_heads, **({"hook_mlp_out": on_mlp} if mlps else {})}
        return [(f"blocks.{i}.{name}", partial(on, i)) for i in range(self.n_layers) for name, on in points.items()]

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        def make() -> NodeActivations:
            shape = (len(sequences), max(map(len, sequences)))
            width = self.width(mlps)
            values = torch.empty(self.n_layers, shape[0] * shape[1], width, dtype=self.model.dtype, device=self.device)

            def store(layer: int, heads: slice, features: slice, output: NodeOutputs) -> None:
                values[layer, :, features] = output.flatten(2).flatten(0, 1)

            self.forward(sequences, self.node_hooks(mlps, store))
            return NodeActivations(np.arange(shape[0] * shape[1]).reshape(shape), values)

        return self.cache.get(("hooks outputs", tuple(sequences), mlps), make) if keep else make()

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        restores = any(intervention.kind is RunKind.RESTORED for intervention in interventions)
        full = self.outputs(batch.sequences, batch.graph.mlps) if restores else None
        passes = (partial(self.forward, batch.sequences, self._intervene(batch, full, each)) for each in interventions)
        return [self.read(batch, forward, readout) for forward in passes]

    def logits(self, batch: PromptBatch, intervention: Intervention) -> Logits:
        """Of a circuit-only run or a knockout. Autograd can follow them back to the ablated values."""
        return self.forward(batch.sequences, self._intervene(batch, None, intervention))

    def read(self, batch: PromptBatch, forward: Callable[[bool], Tensor], readout: ReadoutLevel) -> Readouts:
        """`forward` gives a run's logits, and is told whether those of every position are needed."""
        reader = LogitReader(batch.items, self.device)

        def full_logprobs() -> Tensor:
            key = ("hooks logprobs", batch.sequences)
            return self.cache.get(key, lambda: log_softmax(self.forward(batch.sequences)))

        if ReadoutLevel.TOKENS not in readout:
            return reader.read(forward(False), readout, full_logprobs)
        logits = forward(True)
        rows = np.arange(logits.shape[0] * logits.shape[1]).reshape(logits.shape[:2])
        flat = logits.flatten(0, 1)
        last = flat[upload(rows[:, 0] + batch.lengths - 1, self.device)]
        nll = reader.token_nll(flat.__getitem__, rows, last, None)
        return {**reader.read(last, readout, full_logprobs), "token_nll": nll}

    def _intervene(self, batch: PromptBatch, full: NodeActivations | None, intervention: Intervention) -> list[Hook]:
        if intervention == FULL:
            return []
        replacements = batch.replacements
        mask = batch.mask(intervention.selection, *np.indices(replacements.rows.shape))
        chosen, replacement_rows = upload(mask, self.device), upload(replacements.rows, self.device)

        def edit(layer: int, heads: slice, features: slice, output: NodeOutputs) -> Tensor | None:
            if intervention.kind is RunKind.KNOCKOUT and not mask[layer, ..., heads].any():
                return None
            here = chosen[layer, ..., heads, None]
            ablated = replacements.values[layer, :, features][replacement_rows].view_as(output)
            if intervention.kind is RunKind.KNOCKOUT:
                return torch.where(here, ablated, output)
            if intervention.kind is RunKind.RESTORED:
                assert full is not None
                output = full.values[layer, :, features].reshape_as(output)
            return torch.where(here, output, ablated)

        return self.node_hooks(batch.graph.mlps, edit)
