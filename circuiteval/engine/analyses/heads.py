"""What every head does at the last token of a text, in the untouched model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.readout import checked
from circuiteval.prompts import Tokens

VOCABULARY_AT_ONCE = 8192
ByHead = Float[np.ndarray, "text layer head"]


@dataclass(frozen=True)
class HeadReadings:
    mean_abs_z: ByHead
    logit_rms: ByHead  # of z·W_O·W_U with the final norm's gain, centred over the vocabulary
    mean_abs_score: ByHead  # before the softmax, over the keys that the last token sees
    off_first: ByHead  # the attention that isn't paid to the first token


@torch.no_grad()
def read_heads(engine: Engine, sequences: Sequence[Tokens]) -> HeadReadings:
    model = engine.model
    order = np.argsort([len(tokens) for tokens in sequences], kind="stable")
    ordered = [sequences[i] for i in order]
    forms = engine.cache.get("logit forms", lambda: _logit_forms(model.bridge))
    engine.batcher.progress.expect(len(sequences))

    def work(part: slice) -> np.ndarray:
        texts = ordered[part]
        last = upload(np.array([len(tokens) - 1 for tokens in texts]), model.device)
        text = torch.arange(len(texts), device=model.device)
        read = torch.full((4, len(texts), model.info.n_layers, model.info.n_heads), torch.nan, device=model.device)

        def on_z(layer: int, z: Float[Tensor, "text _position head d_head"], hook: Any) -> None:
            z = z[text, last].float()
            read[0, :, layer] = z.abs().mean(-1)
            read[1, :, layer] = torch.einsum("phi,hij,phj->ph", z, forms[layer], z).clamp(min=0).sqrt()

        def on_scores(layer: int, scores: Float[Tensor, "text head query key"], hook: Any) -> None:
            row = scores[text, :, last].float()
            # Hidden keys have the dtype's lowest score, which is finite. A sliding window hides early ones too.
            seen = torch.arange(row.shape[-1], device=row.device) <= last[:, None, None]
            seen = seen & (row > torch.finfo(scores.dtype).min / 2)
            read[2, :, layer] = torch.where(seen, row.abs(), 0).sum(-1) / seen.sum(-1)
            read[3, :, layer] = 1 - row.masked_fill(~seen, -torch.inf).softmax(-1)[..., 0]

        points = {"hook_z": on_z, "hook_attn_scores": on_scores}
        layers = range(model.info.n_layers)
        hooks = [(f"blocks.{i}.attn.{n}", partial(on, i)) for i in layers for n, on in points.items()]
        checked(engine.hooks.forward(texts, hooks))
        engine.batcher.progress.advance(len(texts))
        return read.cpu().numpy()

    read = np.concatenate(engine.batcher.map([len(tokens) for tokens in ordered], work), axis=1)
    return HeadReadings(*read[:, np.argsort(order)].astype(float))


def _logit_forms(bridge: Any) -> Float[Tensor, "layer head d_head d_head"]:
    """z·form·z is the mean square of a head's centred logits."""
    unembed = bridge.W_U
    center = unembed.mean(dim=1, keepdim=True, dtype=torch.float32)
    parts = (part.float() - center for part in unembed.split(VOCABULARY_AT_ONCE, dim=1))
    gram = sum(part @ part.T for part in parts) / unembed.shape[1]
    gain = getattr(bridge.ln_final.original_component, "weight", None)
    gain = 1 if gain is None else gain.float() + bridge.ln_final.uses_weight_offset
    writes = (block.attn.W_O.float() * gain for block in bridge.blocks)
    return torch.stack([write @ gram @ write.mT for write in writes])
