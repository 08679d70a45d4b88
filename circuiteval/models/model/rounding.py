"""How far two right ways to compute a model may differ."""

import torch

# On any log-probability. Pythia needs the first; GPT-2's logits are near -100, where bfloat16 steps by 0.5.
WIDEST = {torch.float32: 2e-2, torch.float16: 0.5, torch.bfloat16: 4.0}
STEPS = 16  # the edge executors differ by up to 10 on SmolLM2
GRADIENT_SHARE = {torch.float32: 2e-2, torch.float16: 0.25, torch.bfloat16: 0.5}


def gradient_tolerance(dtype: torch.dtype) -> float:
    """Return how far two vectors of attributions may differ, as a share of their length."""
    return GRADIENT_SHARE.get(dtype, GRADIENT_SHARE[torch.float32])


def tolerance(logits: torch.Tensor, dtype: torch.dtype) -> float:
    """Return how far two log-probabilities may differ: in half precision, some rounding steps of the largest logit."""
    least = WIDEST[torch.float32]
    rounding = STEPS * torch.finfo(dtype).eps * float(logits.abs().max())
    return min(max(least, rounding), WIDEST.get(dtype, least))
