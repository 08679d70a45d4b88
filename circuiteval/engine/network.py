"""A model as plain pieces that work on any rows of the residual stream, so that the engine can compute it itself.

Callers differ in which queries see which keys, and in which heads are ablated, so each works out what the heads write.
`Block.forward` does the rest. Only the plain edge executor wires a block itself, so that it stays an independent check.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.circuits import HEADS, MLPS, NEURONS
from circuiteval.engine.affine import Affine, PackedWeights
from circuiteval.engine.batching import upload
from circuiteval.models.model import HALF, Model, float32_linear, in_float32, is_transposed

# A name that begins with _ is a size that differs from one tensor to the next.
Rows = Float[Tensor, "_row d_model"]
Heads = Int[Tensor, " _head"]
ByHead = Float[Tensor, "_row _head d_head"]
Neurons = Float[Tensor, "_row _neuron"]
ByPrompt = Float[Tensor, "prompt _head _position d_head"]
Rotation = tuple[Float[Tensor, "row 1 rotated"], Float[Tensor, "row 1 rotated"]]  # cos and sin
Patch = Callable[[Tensor], Tensor]


class BlockOutput(NamedTuple):
    stream: Tensor
    mlp_input: Tensor
    mlp_output: Tensor


class Block:
    def __init__(self, model: Model, index: int, rows_at_once: int, packed: PackedWeights) -> None:
        family = model.info.family
        assert family is not None
        config = model.bridge.original_model.config.get_text_config()
        bridged = model.bridge.blocks[index]
        self.heads_site = HEADS.at(index, model.info)
        self.mlp_site = MLPS.at(index, model.info)
        self.neurons_site = NEURONS.at(index, model.info)
        self.rows_at_once = rows_at_once
        self.parallel = bool(model.info.parallel)

        self.norm1 = unwrapped(bridged.ln1)
        self.norm2 = unwrapped(bridged.ln2)
        # Gemma also norms what attention and the MLP write.
        self.post_norm1 = unwrapped(getattr(bridged, "ln1_post", None))
        self.post_norm2 = unwrapped(getattr(bridged, "ln2_post", None))

        attention = unwrapped(bridged.attn)
        self.d_head = model.bridge.cfg.d_head
        # A head's rows must lie together to be picked out cheaply. Only GPT-2's don't already.
        self.ports = [affine_of(getattr(bridged.attn, port)).contiguous().packed_in(packed) for port in "qkv"]
        self.q, self.k, self.v = self.ports
        self.q_norm = unwrapped(getattr(attention, "q_norm", None))
        self.k_norm = unwrapped(getattr(attention, "k_norm", None))
        self.o = affine_of(bridged.attn.o).packed_in(packed)
        self.w_o = self.o.weight.T.unflatten(0, (-1, self.d_head))  # [head, d_head, d_model]
        self.scale = float(attention.scaling)
        self.window = family.window(config, index)
        self.score_cap: float | None = config.attn_logit_softcapping if family.caps_scores else None
        self.rotary_kind: str | None = attention.layer_type if family.positions == "rotary_by_layer_type" else None

        self.mlp_module = unwrapped(bridged.mlp)
        self.up = affine_of(getattr(bridged.mlp, "in")).packed_in(packed)
        self.down = affine_of(bridged.mlp.out).packed_in(packed)
        self.gate = affine_of(bridged.mlp.gate).packed_in(packed) if family.gated_mlp else None
        self.act: Patch = self.mlp_module.act_fn if family.gated_mlp else self.mlp_module.act
        # GPT-2's module takes eight passes over its input for a formula that torch has in one kernel.
        self.tanh_gelu = not family.gated_mlp and type(self.act).__name__ == "NewGELUActivation"

    def forward(
        self,
        stream: Tensor,
        written: Tensor,
        patch_heads: Patch | None = None,
        mlp: Tensor | Patch | None = None,
        in_place: bool = False,
    ) -> BlockOutput:
        """Add attention and the MLP to the stream. `written` is the heads' output through W_O, before any norm.

        `patch_heads` may change what attention adds. `mlp` stands in for the MLP: its output, or a function of its
        input. With `in_place` the new stream takes the memory of `written`, and the returned `mlp_input` is spoilt.
        """
        middle, mlp_input = self.add_attention(stream, written, patch_heads, in_place)
        mlp_output = mlp if isinstance(mlp, Tensor) else (mlp or self.mlp)(mlp_input)
        return BlockOutput(middle.add_(mlp_output) if in_place else middle + mlp_output, mlp_input, mlp_output)

    def add_attention(
        self, stream: Tensor, written: Tensor, patch_heads: Patch | None = None, in_place: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the stream after attention, and the MLP's input.

        This is the first half of `forward`, for runs that compute the MLP only at some of their rows.
        """
        added = optional(patch_heads, optional(self.post_norm1, written))
        middle = added.add_(stream) if in_place else stream + added
        return middle, stream if self.parallel else middle

    def mlp(self, stream: Float[Tensor, "*rows d_model"], at_once: int = 0) -> Float[Tensor, "*rows d_model"]:
        """Return what the MLP adds to the stream, with its norms. It takes up to `at_once` rows at a time."""
        flat = stream.flatten(0, -2)
        pieces = flat.tensor_split(-(-len(flat) // (at_once or self.rows_at_once)) or 1)
        parts = [self.mlp_output(self.neurons(rows)) for rows in pieces]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).view(stream.shape)

    def neurons(self, stream: Rows, chosen: Int[Tensor, " _neuron"] | None = None) -> Neurons:
        """Return the values of some of the MLP's neurons, or of all. This is the first half of `mlp`."""
        x = self.norm2(stream)
        up = self.up if chosen is None else self.up.rows(chosen)
        if self.gate is None:
            return up(x, tanh_gelu=True) if self.tanh_gelu else self.act(up(x))
        gate = self.gate if chosen is None else self.gate.rows(chosen)
        return self.act(gate(x)).mul_(up(x))

    def mlp_output(self, neurons: Neurons) -> Rows:
        """Return what the MLP adds to the stream, from all of its neurons. This is the second half of `mlp`."""
        return optional(self.post_norm2, self.down(neurons))

    def qkv(self, stream: Rows, rotation: Rotation | None) -> list[ByHead]:
        """Return every head's queries, keys and values."""
        x = self.norm1(stream)
        return [self.project(port, x, None, rotation) for port in self.ports]

    def keys_values(self, x: Rows, heads: Heads | None, rotation: Rotation | None) -> tuple[ByHead, ByHead]:
        """Project normed rows to the keys and values of some heads, or of all."""
        return self.project(self.k, x, heads, rotation), self.project(self.v, x, heads, rotation)

    def project(self, port: Affine, x: Rows, heads: Heads | None, rotation: Rotation | None) -> ByHead:
        """Project normed rows through `q`, `k` or `v`, for some heads or for all."""
        out = (port if heads is None else port.rows(heads, self.d_head))(x).unflatten(1, (-1, self.d_head))
        return self.norm_and_rotate(port, out, rotation)

    def norm_and_rotate(self, port: Affine, projected: Tensor, rotation: Rotation | None) -> Tensor:
        """Norm and rotate queries or keys, where the model does. It may write to `projected`."""
        if port is self.v:
            return projected
        out = optional(self.q_norm if port is self.q else self.k_norm, projected)
        if rotation is not None:
            cos, sin = rotation
            turned = out[..., : cos.shape[-1]]
            first, second = turned.chunk(2, dim=-1)
            turned.copy_(turned * cos + torch.cat([-second, first], dim=-1) * sin)
        return out

    def attend(self, q: ByPrompt, k: ByPrompt, v: ByPrompt, visible: Bool[Tensor, "... query key"]) -> ByPrompt:
        """Return z, each head's weighted sum of values."""
        group = q.shape[1] // k.shape[1]
        if self.score_cap is None:
            return F.scaled_dot_product_attention(q, k, v, visible, scale=self.scale, enable_gqa=group > 1)
        scores = soft_capped(q @ k.repeat_interleave(group, 1).mT * self.scale, self.score_cap)
        pattern = scores.masked_fill(~visible, -torch.inf).softmax(-1, dtype=torch.float32)
        return pattern.to(v.dtype) @ v.repeat_interleave(group, 1)


def optional(function: Patch | None, values: Tensor) -> Tensor:
    """Apply a function, if there is one."""
    return values if function is None else function(values)


def soft_capped(values: Tensor, cap: float | None) -> Tensor:
    return values if cap is None else cap * torch.tanh(values / cap)


def unwrapped(module: Any) -> Any:
    """Return the checkpoint's own module, without the bridge's hook points around it."""
    return getattr(module, "original_component", module)


def affine_of(bridged: Any) -> Affine:
    """Return a bridged projection's weight and bias, in the layout of `torch.nn.Linear`."""
    module = unwrapped(bridged)
    weight = module.weight.detach()
    return Affine(weight.T if is_transposed(module) else weight, None if module.bias is None else module.bias.detach())


def why_unsupported(model: Model) -> str | None:
    """Say why the engine can't compute this model's blocks itself, if it can't."""
    if model.info.unknown_part:
        return f"fast doesn't know {model.info.unknown_part}"
    if model.alteration:
        return f"the model has {model.alteration}, which fast wouldn't run"
    for index, block in enumerate(model.bridge.blocks):
        parts = [(block.attn, name) for name in "qkvo"] + [(block.mlp, name) for name in block.mlp.submodules]
        if not all(hasattr(unwrapped(getattr(parent, name, None)), "weight") for parent, name in parts):
            return f"a projection in layer {index} has been replaced by another kind of module"
    return None


class Network:
    def __init__(self, model: Model, packed: PackedWeights | None = None) -> None:
        packed = packed or PackedWeights()
        bridge = model.bridge
        assert model.info.family is not None
        self.device = model.device
        self.dtype = model.dtype
        self.d_model = bridge.cfg.d_model
        self.d_head = bridge.cfg.d_head
        self.n_heads = model.info.n_heads
        self.n_kv_heads = bridge.cfg.n_key_value_heads or self.n_heads
        # Rows in one matrix product: enough to keep the device busy, and on a CPU few enough for its cache.
        self.at_once = 2048 if self.device.type == "cpu" else 16384

        self.token_embedding = unwrapped(bridge.embed)
        learned = model.info.family.positions == "learned"
        self.position_embedding = unwrapped(bridge.pos_embed) if learned else None
        self.rotary = None if learned else unwrapped(bridge.rotary_emb)
        self.blocks = [Block(model, index, self.at_once, packed) for index in range(len(bridge.blocks))]
        self.norms_attention = self.blocks[0].post_norm1 is not None
        self.head_sites = tuple(block.heads_site for block in self.blocks)
        self.node_sites = tuple(site for block in self.blocks for site in (block.heads_site, block.mlp_site))
        self.final_norm = unwrapped(bridge.ln_final)
        self.unembed = affine_of(bridge.unembed).packed_in(packed)
        config = bridge.original_model.config.get_text_config()
        self.logit_cap: float | None = getattr(config, "final_logit_softcapping", None)

    def upload(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def take(self, table: Tensor, rows: np.ndarray) -> Tensor:
        return table.index_select(0, self.upload(rows))

    def embed(self, tokens: Int[np.ndarray, " row"], positions: Int[np.ndarray, " row"]) -> Rows:
        """Return the stream before the first block."""
        return self.add_positions(self.token_embedding(self.upload(tokens)), positions)

    def add_positions(self, embedded: Float[Tensor, "... row d_model"], positions: Int[np.ndarray, " row"]) -> Tensor:
        """Add learned position embeddings, where the model has them, to token embeddings."""
        if self.position_embedding is None:
            return embedded
        return embedded + self.position_embedding(self.upload(positions))

    def visible(self, back: Int[np.ndarray, "*pairs"]) -> dict[int | None, Bool[Tensor, "*pairs"]]:
        """Return attention's mask for each of the blocks' windows. `back` is a query's position minus its key's."""
        windows = {block.window for block in self.blocks}
        return {window: self.upload((back >= 0) & (back < (window or np.inf))) for window in windows}

    def rotation(self, positions: Int[np.ndarray, " row"], kind: str | None) -> Rotation | None:
        """Return the rotary embedding for the blocks of one `rotary_kind`."""
        if self.rotary is None:
            return None
        cos, sin = self.rotary(self.unembed.weight, self.upload(positions)[None], *([kind] if kind else []))
        return cos[0, :, None], sin[0, :, None]

    def rotations(self, positions: Int[np.ndarray, " row"]) -> list[Rotation | None]:
        """Return each block's rotary embedding. Gemma 3's local and global layers differ."""
        by_kind = {kind: self.rotation(positions, kind) for kind in {block.rotary_kind for block in self.blocks}}
        return [by_kind[block.rotary_kind] for block in self.blocks]

    def logits(self, stream: Float[Tensor, "*rows d_model"], columns: Affine | None = None) -> Float[Tensor, "*rows _"]:
        """Return the logits of the whole vocabulary, or of some `columns` of the unembedding, in float32 at least."""
        unembed = columns or self.unembed
        if self.dtype not in HALF:
            return soft_capped(unembed(self.final_norm(stream)), self.logit_cap)
        return soft_capped(float32_linear(self.normed(stream), unembed.weight, unembed.bias), self.logit_cap)

    def normed(self, stream: Float[Tensor, "*rows d_model"]) -> Float[Tensor, "*rows d_model"]:
        """Return the stream after the final norm, in float32 at least."""
        with in_float32(self.dtype):
            return self.final_norm(stream.to(torch.promote_types(stream.dtype, torch.float32)))
