"""A GPT-2, GPT-NeoX or Llama model as plain pieces that work on any rows of the residual stream."""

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

LLAMA_LIKE = ("llama", "mistral", "qwen2")

# A name that begins with _ is a size that differs from one tensor to the next.
Rows = Float[Tensor, "_row d_model"]
Heads = Int[Tensor, " _head"]
ByHead = Float[Tensor, "_row _head d_head"]
Spread = Float[Tensor, "prompt _head _position d_head"]
Rotation = tuple[Float[Tensor, "row 1 rotated"], Float[Tensor, "row 1 rotated"]]  # cos and sin


def why_unsupported(model: Model) -> str | None:
    config = model.bridge.original_model.config
    if config.model_type not in ("gpt2", "gpt_neox", *LLAMA_LIKE):
        return f"fast doesn't know the {config.model_type} architecture"
    # The check at load uses short prompts, so it wouldn't notice these two.
    if (getattr(config, "sliding_window", None) or np.inf) < config.max_position_embeddings:
        return "fast doesn't know sliding-window attention"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "fast doesn't know rotary embeddings that depend on the prompt's length"
    if getattr(config, "quantization_config", None):
        return "fast doesn't know quantised weights"
    return None


class Layer:
    def __init__(self, block: Any, model_type: str, d_head: int) -> None:
        self.d_head = d_head
        self.norm1, self.norm2 = _bare(block.ln1), _bare(block.ln2)
        projections = [_affine(part) for part in (block.attn.q, block.attn.k, block.attn.v)]
        # A head's rows must lie together to be picked out cheaply. Only GPT-2's don't already.
        self.q, self.k, self.v = (Affine(part.weight.contiguous(), part.bias) for part in projections)
        self.o = _affine(block.attn.o)
        self.w_o = self.o.weight.T.unflatten(0, (-1, d_head))  # [head, d_head, d_model]
        self.scale = float(_bare(block.attn).scaling)
        mlp = _bare(block.mlp)
        gated = model_type in LLAMA_LIKE
        self.up, self.down = _affine(getattr(block.mlp, "in")), _affine(block.mlp.out)
        self.gate = _affine(block.mlp.gate) if gated else None
        self.act: Callable[[Tensor], Tensor] = mlp.act_fn if gated else mlp.act
        # GPT-2's module takes eight passes over its input for a formula that torch has in one kernel.
        self.tanh_gelu = not gated and type(self.act).__name__ == "NewGELUActivation"

    def mlp(self, stream: Rows, at_once: int) -> Rows:
        """The MLP's output, with its norm."""
        parts = []
        for rows in stream.tensor_split(-(-len(stream) // at_once) or 1):
            x = self.norm2(rows)
            if self.gate is not None:
                hidden = self.act(self.gate(x)).mul_(self.up(x))
            else:
                hidden = self.up(x, tanh_gelu=True) if self.tanh_gelu else self.act(self.up(x))
            parts.append(self.down(hidden))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def project(self, part: Affine, x: Rows, heads: Heads | None, rotation: Rotation | None) -> ByHead:
        """`q`, `k` or `v`, for some heads or all."""
        out = (part if heads is None else part.rows(heads, self.d_head))(x).unflatten(1, (-1, self.d_head))
        if rotation is not None:
            cos, sin = rotation
            turned = out[..., : cos.shape[-1]]
            first, second = turned.chunk(2, dim=-1)
            turned.copy_(turned * cos + torch.cat([-second, first], dim=-1) * sin)
        return out

    def keys_values(self, x: Rows, heads: Heads | None, rotation: Rotation | None) -> tuple[ByHead, ByHead]:
        return self.project(self.k, x, heads, rotation), self.project(self.v, x, heads, None)

    def attend(self, q: Spread, k: Spread, v: Spread, visible: Bool[Tensor, "... query key"]) -> Spread:
        return F.scaled_dot_product_attention(q, k, v, visible, scale=self.scale, enable_gqa=q.shape[1] != k.shape[1])


class Network:
    def __init__(self, model: Model) -> None:
        bridge, config = model.bridge, model.bridge.original_model.config
        self.device, self.dtype = model.device, model.dtype
        self.n_heads, self.d_head, self.d_model = model.info.n_heads, bridge.cfg.d_head, bridge.cfg.d_model
        self.n_kv_heads = bridge.cfg.n_key_value_heads or self.n_heads
        self.z_width = self.n_heads * self.d_head
        self.parallel = config.model_type == "gpt_neox" and config.use_parallel_residual
        self.layers = [Layer(block, config.model_type, self.d_head) for block in bridge.blocks]
        self.token_embedding = _bare(bridge.embed)
        self.position_embedding = _bare(bridge.pos_embed) if config.model_type == "gpt2" else None
        self.rotary = None if config.model_type == "gpt2" else _bare(bridge.rotary_emb)
        self.final_norm = _bare(bridge.ln_final)
        self.unembed = _affine(bridge.unembed)
        # Rows in one matrix product: enough to keep the device busy, and on a CPU few enough for its cache.
        self.at_once = 2048 if self.device.type == "cpu" else 16384

    def index(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def embed(self, tokens: Int[np.ndarray, " row"], positions: Int[np.ndarray, " row"]) -> Rows:
        stream = self.token_embedding(self.index(tokens))
        return stream if self.position_embedding is None else stream + self.position_embedding(self.index(positions))

    def rotation(self, positions: Int[np.ndarray, " row"]) -> Rotation | None:
        if self.rotary is None:
            return None
        cos, sin = self.rotary(self.unembed.weight, self.index(positions)[None])
        return cos[0, :, None], sin[0, :, None]

    def logits(self, stream: Float[Tensor, "*rows d_model"]) -> Float[Tensor, "*rows vocabulary"]:
        return self.unembed(self.final_norm(stream))


def _bare(module: Any) -> Any:
    """The checkpoint's own module, without the bridge's hook points around it."""
    return getattr(module, "original_component", module)


def _affine(bridged: Any) -> Affine:
    module = _bare(bridged)
    weight = module.weight.detach()
    bias = None if module.bias is None else module.bias.detach()
    return Affine(weight.T if type(module).__name__ == "Conv1D" else weight, bias)
