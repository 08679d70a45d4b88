"""How far two right ways to compute a model may differ."""

import torch

# On any log-probability. Pythia needs the first; GPT-2's logits are near -100, where bfloat16 steps by 0.5.
WIDEST = {torch.float32: 2e-2, torch.float16: 0.5, torch.bfloat16: 4.0}
STEPS = 16  # the edge executors differ by up to 10 on SmolLM2


def tolerance(logits: torch.Tensor, dtype: torch.dtype) -> float:
    """On a log-probability. In half precision it is some rounding steps of the largest of the model's `logits`."""
    least = WIDEST[torch.float32]
    rounding = STEPS * torch.finfo(dtype).eps * float(logits.abs().max())
    return min(max(least, rounding), WIDEST.get(dtype, least))
