"""Direct logit attribution: what each head and MLP adds to a token's logit, with the norms' scales held fixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.circuits import NodeGraph
from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import logprobs_at
from circuiteval.models.hook_names import FINAL_NORM_IN, FINAL_NORM_OUT, MLP_OUT, RESID_PRE, Z, in_block
from circuiteval.models.model import NormParts, norm_parts
from circuiteval.prompts import Tokens

# How far the parts may miss the logit, as a share of their absolute sum.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 5e-3, torch.bfloat16: 2e-2}
Rows = Float[Tensor, "target d_model"]


class NotAdditive(Exception):
    """The model's logits aren't a sum of its heads' and MLPs' outputs, in any way known here."""


@dataclass(frozen=True)
class DirectEffects:
    """Effects on logits that are centred over the vocabulary, before any soft cap. The three parts sum to `logit`."""

    heads: Float[np.ndarray, "target layer head"]
    mlps: Float[np.ndarray, "target layer"]
    rest: Float[np.ndarray, " target"]  # the embedding and the biases
    logit: Float[np.ndarray, " target"]
    probability: Float[np.ndarray, " target"]

    @property
    def nodes(self) -> Float[np.ndarray, "target node"]:
        """The heads' and MLPs' effects, layer by layer."""
        return np.dstack([self.heads, self.mlps]).reshape(len(self.heads), -1)

    @property
    def names(self) -> Sequence[str]:
        """The names of the columns of `nodes`."""
        return NodeGraph("heads_and_mlps", *self.heads.shape[1:]).names


@torch.no_grad()
def direct_effects(engine: Engine, tokens: Tokens, targets: Sequence[int]) -> DirectEffects:
    """Return the direct effects on the tokens at the indices `targets`, each as predicted from the one before."""
    if engine.model.info.no_heads:
        raise NotAdditive
    bridge = engine.model.bridge
    fed = tokens[: max(targets)]
    at = [target - 1 for target in targets]
    wanted = [tokens[target] for target in targets]
    names = [in_block(i, point) for i in range(len(bridge.blocks)) for point in (Z, MLP_OUT)]
    names += [in_block(0, RESID_PRE), FINAL_NORM_IN, FINAL_NORM_OUT]
    hooks, seen = engine.hooks.recorders(names, lambda value: value.reshape(len(fed), -1)[at].float())
    (logprobs,) = logprobs_at(engine, [fed], [at], hooks)
    if len(seen) < len(names) or seen[FINAL_NORM_OUT].shape[1] != len(bridge.W_U):
        raise NotAdditive
    unembed = bridge.W_U[:, wanted].T.float() - bridge.W_U.mean(dim=1, dtype=torch.float32)
    direction = _before_norm(norm_parts(engine.model, bridge.ln_final), seen[FINAL_NORM_IN], unembed)
    shift = getattr(bridge.ln_final.original_component, "bias", None)
    rest = (seen[in_block(0, RESID_PRE)] * direction).sum(1) + (0 if shift is None else unembed @ shift.float())
    by_head = []
    by_mlp = []
    for i, block in enumerate(bridge.blocks):
        w_o = block.attn.W_O.float()
        b_o = block.attn.b_O
        written = torch.einsum("thd,hdm->thm", seen[in_block(i, Z)].unflatten(1, w_o.shape[:2]), w_o)
        bias = 0 if b_o is None else b_o.float()
        own = direction
        if hasattr(block, "ln1_post"):  # Gemma norms the attention's output before adding it
            own = _before_norm(norm_parts(engine.model, block.ln1_post), written.sum(1) + bias, direction)
        by_head.append((written * own[:, None]).sum(-1))
        by_mlp.append((seen[in_block(i, MLP_OUT)] * direction).sum(1))
        rest = rest + (own * bias).sum(1)

    heads = torch.stack(by_head, dim=1)
    mlps = torch.stack(by_mlp, dim=1)
    logit = (seen[FINAL_NORM_OUT] * unembed).sum(1)
    parts = torch.cat([heads.flatten(1), mlps, rest[:, None]], dim=1)
    allowed = TOLERANCE.get(engine.model.dtype, TOLERANCE[torch.float32]) * parts.abs().sum(1)
    if not ((parts.sum(1) - logit).abs() <= allowed).all():
        raise NotAdditive
    offset = 0 if bridge.b_U is None else bridge.b_U[wanted].float() - bridge.b_U.float().mean()
    probability = logprobs[list(range(len(wanted))), wanted].exp()
    arrays = (heads, mlps, rest + offset, logit + offset, probability)
    return DirectEffects(*(each.cpu().numpy().astype(float) for each in arrays))


def _before_norm(norm: NormParts, inputs: Rows, direction: Rows) -> Rows:
    """Return the direction among a norm's inputs that stands for this one among its outputs."""
    direction = direction * norm.gain
    if norm.centres:
        inputs = inputs - inputs.mean(1, keepdim=True)
        direction = direction - direction.mean(1, keepdim=True)
    return direction * (inputs.square().mean(1, keepdim=True) + norm.epsilon).rsqrt()
