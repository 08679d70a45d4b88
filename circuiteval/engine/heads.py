"""Measurements of the untouched model's attention heads: at a text's last token, and from their weights.

A head's direct logits are found so:

1. A head writes z·W_O. A norm that follows attention, as in Gemma 2 and OLMo 2, multiplies that by its gain and by a
   scale that the layer's heads share. The scale is held fixed, as in direct logit attribution.
2. The final norm's gain and the unembedding turn that into logits, which are centred over the vocabulary.
3. Their mean square is a quadratic form in z, which is worked out once for each head.
4. The scale is measured, from what the layer adds to the stream. If no scale explains that, the heads have no direct
   path to the logits, and the result is NaN.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

from circuiteval.engine.engine import Engine
from circuiteval.engine.target import checked
from circuiteval.models.hook_names import ATTN_OUT, MLP_OUT, RESID_POST, RESID_PRE, SCORES, Z, in_block
from circuiteval.models.model import Model, norm_parts
from circuiteval.prompts import Tokens

ByHead = Float[np.ndarray, "text layer head"]
Scores = Float[Tensor, "text head query key"]
VOCABULARY_AT_ONCE = 8192
STREAM_POINTS = (RESID_PRE, ATTN_OUT, MLP_OUT, RESID_POST)
Forms = Float[Tensor, "head d_head d_head"]
Matrices = Float[Tensor, "head d_model d_head"]


@dataclass(frozen=True)
class HeadReadings:
    """Figures of each head on each text. A figure is NaN where this model doesn't give it."""

    mean_abs_z: ByHead
    logit_rms: ByHead  # of a head's direct logits, centred over the vocabulary
    mean_abs_score: ByHead  # before the softmax, over the keys that the last token sees
    off_first: ByHead  # the attention that isn't paid to the first token


@torch.no_grad()
def read_heads(engine: Engine, sequences: Sequence[Tokens]) -> HeadReadings:
    info = engine.model.info
    info.require_nodes(mlps=False)
    engine.batcher.progress.expect(len(sequences))
    lengths = np.array([len(tokens) for tokens in sequences])
    read = np.empty((4, len(sequences), info.n_layers, info.n_heads))
    # A batch has one length, since padding shifts the scores of some models, such as MPT.
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        work = partial(_read_batch, engine, [sequences[i] for i in rows.tolist()])
        read[:, rows] = np.concatenate(engine.batcher.map([length] * len(rows), work), axis=1)
    return HeadReadings(*read)


def _read_batch(engine: Engine, sequences: Sequence[Tokens], part: slice) -> np.ndarray:
    model = engine.model
    texts = sequences[part]
    softmax = _LastSoftmax()
    layers = range(model.info.n_layers)
    read = torch.full((4, len(texts), len(layers), model.info.n_heads), torch.nan, device=model.device)

    def on_scores(layer: int, hooked: Scores, hook: Any) -> None:
        if (scores := softmax.undo(hooked)) is not None:
            row = scores[:, :, -1].float()
            # Keys outside a sliding window have the dtype's lowest score, which is finite.
            seen = row > torch.finfo(hooked.dtype).min / 2
            read[2, :, layer] = torch.where(seen, row.abs(), 0).sum(-1) / seen.sum(-1)
            read[3, :, layer] = 1 - row.softmax(-1)[..., 0]

    ends_in_unembedding = hasattr(model.bridge, "ln_final") and len(model.bridge.W_U) == model.bridge.cfg.d_model
    forms = engine.cache.get("logit forms", partial(_forms, model)) if ends_in_unembedding else None
    points = (Z, *(STREAM_POINTS if forms is not None else ()))
    names = [in_block(layer, point) for layer in layers for point in points]
    hooks, last = engine.hooks.recorders(names, lambda value: value[:, -1].to(torch.float32, copy=True))
    known = model.bridge.hook_dict
    hooks += [(in_block(i, SCORES), partial(on_scores, i)) for i in layers if in_block(i, SCORES) in known]
    with softmax:
        logits = engine.hooks.next_token_logits(texts, hooks)
    checked(logits)
    for layer in layers:
        values = {point: last[name] for point in points if (name := in_block(layer, point)) in last}
        read[0, :, layer] = values[Z].abs().mean(-1)
        if forms is not None:
            read[1, :, layer] = _logit_rms(model, layer, forms[layer], values)
    engine.batcher.progress.advance(len(texts))
    return read.cpu().numpy()


class _LastSoftmax(TorchFunctionMode):
    """Remembers the scores that last went into a softmax.

    Where the bridge doesn't compute attention itself, as on GPT-J, GPT-Neo and OPT, its hook for the scores is given
    the pattern instead.
    """

    scores: Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in (torch.softmax, Tensor.softmax, torch.nn.functional.softmax) and args:
            self.scores = args[0]
        return function(*args, **(kwargs or {}))

    def undo(self, hooked: Tensor) -> Tensor | None:
        """Return the scores behind what the hook was given, if they are known."""
        rounding = 8 * torch.finfo(hooked.dtype).eps + 1e-5
        if hooked.min() < 0 or (hooked.sum(-1, dtype=torch.float32) - 1).abs().max() > rounding:
            return hooked
        if self.scores is None or self.scores.numel() != hooked.numel():
            return None
        scores = self.scores.reshape(hooked.shape)
        return scores if (scores.float().softmax(-1) - hooked).abs().max() <= rounding else None


def _logit_rms(model: Model, layer: int, forms: Forms, last: Mapping[str, Tensor]) -> Float[Tensor, "text head"]:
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


def _forms(model: Model) -> Float[Tensor, "layer head d_head d_head"]:
    """Return, for each head, the quadratic form in z that gives the mean square of its direct logits."""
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


@dataclass(frozen=True)
class HeadWeights:
    """Figures of each head's matrices. Heads are numbered layer by layer."""

    ov_singular_values: Float[np.ndarray, "head d_head"]  # largest first
    qk_singular_values: Float[np.ndarray, "head d_head"]
    composition: dict[str, Float[np.ndarray, "head head"]]  # for q, k and v, from an earlier head to a later; else NaN


@torch.no_grad()
def head_weights(model: Model) -> HeadWeights:
    """Return the figures of all heads. The model's device holds the matrices of two layers at a time."""
    model.info.require_nodes(mlps=False)
    device = torch.device("cpu") if model.device.type == "mps" else model.device  # MPS lacks the factorisations
    n_heads = model.info.n_heads
    total = model.info.n_layers * n_heads
    scores = {kind: torch.full((total, total), torch.nan, device=device) for kind in "qkv"}
    writes: list[Tensor] = []  # on the host, since all of them take 2 GiB in an 8B model
    ov = []
    qk = []
    for layer, block in enumerate(model.bridge.blocks):
        # With grouped queries, heads share their W_K and W_V.
        q, k, v, o = (
            w.to(device, torch.float32).repeat_interleave(n_heads // len(w), dim=0)
            for w in (block.attn.W_Q, block.attn.W_K, block.attn.W_V, block.attn.W_O.mT)
        )
        checked(torch.stack([q, k, v, o]).abs(), "attention weight")
        reads = {"q": _thin(q, k), "k": _thin(k, q), "v": _thin(v, o)}
        ov.append(torch.linalg.svdvals(reads["v"]))
        qk.append(torch.linalg.svdvals(reads["q"]))
        here = slice(layer * n_heads, (layer + 1) * n_heads)
        units = {kind: _unit_rows(read) for kind, read in reads.items()}
        for earlier, write in enumerate(each.to(device) for each in writes):
            for kind, unit in units.items():
                product = (write @ unit.T).view(n_heads, -1, n_heads, reads[kind].shape[-1])
                scores[kind][earlier * n_heads : (earlier + 1) * n_heads, here] = product.square().sum((1, 3)).sqrt()
        writes.append(_unit_rows(_thin(o, v)).cpu())
    composition = {kind: score.cpu().double().numpy() for kind, score in scores.items()}
    return HeadWeights(torch.cat(ov).cpu().double().numpy(), torch.cat(qk).cpu().double().numpy(), composition)


def _thin(left: Matrices, right: Matrices) -> Matrices:
    """Return left·rightᵀ without an orthogonal factor on its right, which changes no norm and no singular value."""
    return left @ torch.linalg.qr(right, mode="r").R.mT


def _unit_rows(matrices: Matrices) -> Float[Tensor, "head*d_head d_model"]:
    """Stack the heads' matrices, each scaled to a Frobenius norm of 1. A zero one stays 0."""
    norms = torch.linalg.matrix_norm(matrices, keepdim=True)
    return (matrices / norms.clamp(min=torch.finfo(norms.dtype).tiny)).mT.flatten(0, 1)
