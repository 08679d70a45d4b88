"""How large each head's direct logits are.

1. A head writes z·W_O. A norm that follows attention, as in Gemma 2 and OLMo 2, multiplies that by its gain and by a
   scale that the layer's heads share. The scale is held fixed, as in direct logit attribution.
2. The final norm's gain and the unembedding turn that into logits, which are centred over the vocabulary.
3. Their mean square is a quadratic form in z, which is worked out once for each head.
4. The scale is measured, from what the layer adds to the stream. If no scale explains that, the heads have no direct
   path to the logits, and the result is NaN.
"""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.engine import Engine
from circuiteval.models.hook_names import ATTN_OUT, MLP_OUT, RESID_POST, RESID_PRE, Z
from circuiteval.models.model import Model
from circuiteval.models.model.norms import norm_parts

VOCABULARY_AT_ONCE = 8192
STREAM_POINTS = (RESID_PRE, ATTN_OUT, MLP_OUT, RESID_POST)
Forms = Float[Tensor, "layer head d_head d_head"]


def logit_forms(engine: Engine) -> Forms | None:
    """Return each head's quadratic form, or None if the stream doesn't end in a norm and W_U."""
    bridge = engine.model.bridge
    if not hasattr(bridge, "ln_final") or len(bridge.W_U) != bridge.cfg.d_model:
        return None
    return engine.cache.get("logit forms", lambda: _forms(engine.model))


def logit_rms(
    model: Model, layer: int, forms: Float[Tensor, "head d_head d_head"], last: Mapping[str, Tensor]
) -> Float[Tensor, "text head"]:
    """Return the RMS of each head's direct logits. `last` holds z and the `STREAM_POINTS` at each text's last token."""
    block = model.bridge.blocks[layer]
    z = last[Z]
    bias = block.attn.b_O
    before, added, mlp, after = (last.get(point, z.new_zeros(1, 1)) for point in STREAM_POINTS)
    written = torch.einsum("phk,hkd->pd", z, block.attn.W_O.float()) + (0 if bias is None else bias.float())
    written = written * _gain_after_attention(model, block)
    squares = written.square().sum(1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    scale = (added * written).sum(1, keepdim=True) / squares
    unexplained = (after - before - scale * written - mlp).norm(dim=1, keepdim=True)
    size = sum(part.norm(dim=1, keepdim=True) for part in (before, added, mlp))
    direct = (unexplained <= max(1e-3, 4 * torch.finfo(model.dtype).eps) * size) & (ATTN_OUT in last)
    rms = torch.einsum("phi,hij,phj->ph", z, forms, z).clamp(min=0).sqrt()
    return torch.where(direct, scale.abs() * rms, torch.nan)


def _forms(model: Model) -> Forms:
    bridge = model.bridge
    unembed = bridge.W_U
    center = unembed.mean(dim=1, keepdim=True, dtype=torch.float32)
    parts = (part.float() - center for part in unembed.split(VOCABULARY_AT_ONCE, dim=1))
    gram = sum(part @ part.T for part in parts) / unembed.shape[1]
    final = norm_parts(model, bridge.ln_final).gain
    writes = (block.attn.W_O.float() * _gain_after_attention(model, block) * final for block in bridge.blocks)
    return torch.stack([write @ gram @ write.mT for write in writes])


def _gain_after_attention(model: Model, block: Any) -> Tensor | float:
    return norm_parts(model, getattr(block, "ln1_post", None)).gain
