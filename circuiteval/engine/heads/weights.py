"""Figures of each head's weights, as the checkpoint has them."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.target import checked
from circuiteval.models.model import Model

Matrices = Float[Tensor, "head d_model d_head"]


@dataclass(frozen=True)
class HeadWeights:
    """Figures of each head's matrices. Heads are numbered layer by layer."""

    ov_singular_values: Float[np.ndarray, "head d_head"]  # largest first
    qk_singular_values: Float[np.ndarray, "head d_head"]
    composition: dict[str, Float[np.ndarray, "head head"]]  # for q, k and v, from an earlier head to a later; else NaN


@torch.no_grad()
def head_weights(model: Model) -> HeadWeights:
    model.info.require_nodes(mlps=False)
    n_heads = model.info.n_heads
    total = model.info.n_layers * n_heads
    scores = {kind: torch.full((total, total), torch.nan) for kind in "qkv"}
    writes: list[Tensor] = []
    ov = []
    qk = []
    for layer, block in enumerate(model.bridge.blocks):
        # With grouped queries, heads share their W_K and W_V.
        q, k, v, o = (
            w.float().cpu().repeat_interleave(n_heads // len(w), dim=0)
            for w in (block.attn.W_Q, block.attn.W_K, block.attn.W_V, block.attn.W_O.mT)
        )
        checked(torch.stack([q, k, v, o]).abs(), "attention weight")
        reads = {"q": _thin(q, k), "k": _thin(k, q), "v": _thin(v, o)}
        ov.append(torch.linalg.svdvals(reads["v"]))
        qk.append(torch.linalg.svdvals(reads["q"]))
        here = slice(layer * n_heads, (layer + 1) * n_heads)
        for kind, read in reads.items():
            unit = _unit_rows(read)
            for earlier, write in enumerate(writes):
                product = (write @ unit.T).view(n_heads, -1, n_heads, read.shape[-1])
                scores[kind][earlier * n_heads : (earlier + 1) * n_heads, here] = product.square().sum((1, 3)).sqrt()
        writes.append(_unit_rows(_thin(o, v)))
    composition = {kind: score.double().numpy() for kind, score in scores.items()}
    return HeadWeights(torch.cat(ov).double().numpy(), torch.cat(qk).double().numpy(), composition)


def _thin(left: Matrices, right: Matrices) -> Matrices:
    """Return left·rightᵀ without an orthogonal factor on its right, which changes no norm and no singular value."""
    return left @ torch.linalg.qr(right, mode="r").R.mT


def _unit_rows(matrices: Matrices) -> Float[Tensor, "head*d_head d_model"]:
    """Stack the heads' matrices, each scaled to a Frobenius norm of 1. A zero one stays 0."""
    norms = torch.linalg.matrix_norm(matrices, keepdim=True)
    return (matrices / norms.clamp(min=torch.finfo(norms.dtype).tiny)).mT.flatten(0, 1)
