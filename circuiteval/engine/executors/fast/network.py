"""A model as plain pieces that work on any rows of the residual stream."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.executors.fast.affine import Affine
from circuiteval.models.model import Model

# A name that begins with _ is a size that differs from one tensor to the next.
Rows = Float[Tensor, "_row d_model"]
Heads = Int[Tensor, " _head"]
ByHead = Float[Tensor, "_row _head d_head"]
Spread = Float[Tensor, "prompt _head _position d_head"]
Rotation = tuple[Float[Tensor, "row 1 rotated"], Float[Tensor, "row 1 rotated"]]  # cos and sin


def why_unsupported(model: Model) -> str | None:
    """Why the engine can't compute this model's blocks itself."""
    if model.info.unknown_part:
        return f"fast doesn't know {model.info.unknown_part}"
    if model.alteration:
        return f"the model has {model.alteration}, which fast wouldn't run"
    for index, block in enumerate(model.bridge.blocks):
        parts = [(block.attn, name) for name in "qkvo"] + [(block.mlp, name) for name in block.mlp.submodules]
        if not all(hasattr(_bare(getattr(parent, name, None)), "weight") for parent, name in parts):
            return f"a projection in layer {index} has been replaced by another kind of module"
    return None


class Layer:
    def __init__(self, block: Any, config: Any, index: int, d_head: int) -> None:
        attention, mlp = _bare(block.attn), _bare(block.mlp)
        self.d_head = d_head
        self.norm1, self.norm2 = _bare(block.ln1), _bare(block.ln2)
        # Gemma also norms what attention and the MLP write.
        self.post_norm1, self.post_norm2 = (_bare(getattr(block, name, None)) for name in ("ln1_post", "ln2_post"))
        projections = [_affine(part) for part in (block.attn.q, block.attn.k, block.attn.v)]
        # A head's rows must lie together to be picked out cheaply. Only GPT-2's don't already.
        self.q, self.k, self.v = (Affine(part.weight.contiguous(), part.bias) for part in projections)
        self.qkv = self.q, self.k, self.v
        self.q_norm, self.k_norm = (_bare(getattr(attention, name, None)) for name in ("q_norm", "k_norm"))
        self.o = _affine(block.attn.o)
        self.w_o = self.o.weight.T.unflatten(0, (-1, d_head))  # [head, d_head, d_model]
        self.scale = float(attention.scaling)
        self.window = _window(config, index)
        # Gemma 3 has the setting too, and ignores it.
        self.score_cap: float | None = config.attn_logit_softcapping if config.model_type == "gemma2" else None
        self.rotary_kind: str | None = attention.layer_type if config.model_type == "gemma3_text" else None
        gated = config.model_type not in ("gpt2", "gpt_neox")
        self.mlp_module = mlp
        self.up, self.down = _affine(getattr(block.mlp, "in")), _affine(block.mlp.out)
        self.gate = _affine(block.mlp.gate) if gated else None
        self.act: Callable[[Tensor], Tensor] = mlp.act_fn if gated else mlp.act
        # GPT-2's module takes eight passes over its input for a formula that torch has in one kernel.
        self.tanh_gelu = not gated and type(self.act).__name__ == "NewGELUActivation"

    def mlp(self, stream: Rows, at_once: int) -> Rows:
        """What the MLP adds to the stream, with its norms."""
        parts = []
        for rows in stream.tensor_split(-(-len(stream) // at_once) or 1):
            x = self.norm2(rows)
            if self.gate is not None:
                hidden = self.act(self.gate(x)).mul_(self.up(x))
            else:
                hidden = self.up(x, tanh_gelu=True) if self.tanh_gelu else self.act(self.up(x))
            parts.append(normed(self.post_norm2, self.down(hidden)))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def project(self, part: Affine, x: Rows, heads: Heads | None, rotation: Rotation | None) -> ByHead:
        """`q`, `k` or `v`, for some heads or all."""
        out = (part if heads is None else part.rows(heads, self.d_head))(x).unflatten(1, (-1, self.d_head))
        return self.finish(part, out, rotation)

    def finish(self, part: Affine, projected: Tensor, rotation: Rotation | None) -> Tensor:
        """What follows the projection of `q` or `k`: a norm and a rotation, where the model has them."""
        if part is self.v:
            return projected
        out = normed(self.q_norm if part is self.q else self.k_norm, projected)
        if rotation is not None:
            cos, sin = rotation
            turned = out[..., : cos.shape[-1]]
            first, second = turned.chunk(2, dim=-1)
            turned.copy_(turned * cos + torch.cat([-second, first], dim=-1) * sin)
        return out

    def keys_values(self, x: Rows, heads: Heads | None, rotation: Rotation | None) -> tuple[ByHead, ByHead]:
        return self.project(self.k, x, heads, rotation), self.project(self.v, x, heads, None)

    def attend(self, q: Spread, k: Spread, v: Spread, visible: Bool[Tensor, "... query key"]) -> Spread:
        group = q.shape[1] // k.shape[1]
        if self.score_cap is None:
            return F.scaled_dot_product_attention(q, k, v, visible, scale=self.scale, enable_gqa=group > 1)
        scores = capped(q @ k.repeat_interleave(group, 1).mT * self.scale, self.score_cap)
        pattern = scores.masked_fill(~visible, -torch.inf).softmax(-1, dtype=torch.float32)
        return pattern.to(v.dtype) @ v.repeat_interleave(group, 1)


class Network:
    def __init__(self, model: Model) -> None:
        bridge, config = model.bridge, model.bridge.original_model.config.get_text_config()
        self.device, self.dtype = model.device, model.dtype
        self.n_heads, self.d_head, self.d_model = model.info.n_heads, bridge.cfg.d_head, bridge.cfg.d_model
        self.n_kv_heads = bridge.cfg.n_key_value_heads or self.n_heads
        self.z_width = self.n_heads * self.d_head
        self.parallel = bool(model.info.parallel)
        self.layers = [Layer(block, config, index, self.d_head) for index, block in enumerate(bridge.blocks)]
        self.token_embedding = _bare(bridge.embed)
        self.position_embedding = _bare(bridge.pos_embed) if config.model_type == "gpt2" else None
        self.rotary = None if config.model_type == "gpt2" else _bare(bridge.rotary_emb)
        self.final_norm = _bare(bridge.ln_final)
        self.unembed = _affine(bridge.unembed)
        self.logit_cap: float | None = getattr(config, "final_logit_softcapping", None)
        # Rows in one matrix product: enough to keep the device busy, and on a CPU few enough for its cache.
        self.at_once = 2048 if self.device.type == "cpu" else 16384

    def index(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def embed(self, tokens: Int[np.ndarray, " row"], positions: Int[np.ndarray, " row"]) -> Rows:
        return self.placed(self.token_embedding(self.index(tokens)), positions)

    def placed(self, embedded: Float[Tensor, "... row d_model"], positions: Int[np.ndarray, " row"]) -> Tensor:
        """The first stream, from token embeddings."""
        return (
            embedded if self.position_embedding is None else embedded + self.position_embedding(self.index(positions))
        )

    def visible(self, back: Int[np.ndarray, "*pairs"]) -> dict[int | None, Bool[Tensor, "*pairs"]]:
        """Attention's mask for each of the layers' windows. `back` is a query's position minus its key's."""
        windows = {layer.window for layer in self.layers}
        return {window: self.index((back >= 0) & (back < (window or np.inf))) for window in windows}

    def rotation(self, positions: Int[np.ndarray, " row"], kind: str | None) -> Rotation | None:
        """For the layers of one `rotary_kind`."""
        if self.rotary is None:
            return None
        cos, sin = self.rotary(self.unembed.weight, self.index(positions)[None], *([kind] if kind else []))
        return cos[0, :, None], sin[0, :, None]

    def rotations(self, positions: Int[np.ndarray, " row"]) -> list[Rotation | None]:
        """For each layer. Gemma 3's local and global layers differ."""
        by_kind = {kind: self.rotation(positions, kind) for kind in {layer.rotary_kind for layer in self.layers}}
        return [by_kind[layer.rotary_kind] for layer in self.layers]

    def logits(self, stream: Float[Tensor, "*rows d_model"], columns: Affine | None = None) -> Float[Tensor, "*rows _"]:
        """Of the whole vocabulary, or of some `columns` of the unembedding."""
        return capped((columns or self.unembed)(self.final_norm(stream)), self.logit_cap)


def normed(norm: Callable[[Tensor], Tensor] | None, values: Tensor) -> Tensor:
    return values if norm is None else norm(values)


def capped(values: Tensor, cap: float | None) -> Tensor:
    return values if cap is None else cap * torch.tanh(values / cap)


def _window(config: Any, index: int) -> int | None:
    """From the config, as the model's own masks are. The check at load is too short to notice a wrong one."""
    if config.model_type in ("gpt2", "gpt_neox", "llama"):
        return None
    slides = config.model_type == "mistral" or config.layer_types[index] == "sliding_attention"
    return config.sliding_window if slides else None


def _bare(module: Any) -> Any:
    """The checkpoint's own module, without the bridge's hook points around it."""
    return getattr(module, "original_component", module)


def _affine(bridged: Any) -> Affine:
    module = _bare(bridged)
    weight = module.weight.detach()
    bias = None if module.bias is None else module.bias.detach()
    return Affine(weight.T if type(module).__name__ == "Conv1D" else weight, bias)
