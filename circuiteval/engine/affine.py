"""The matrix products, where nearly all of the time goes."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

# The kernel that torch.compile uses on a CPU. With AVX-512 it beats the default BLAS; with AVX2 it is far slower.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
USE_ONEDNN = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
ONEDNN_FROM = 1 << 25  # multiplications; below this, building the kernel for a new shape costs more than it saves
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
GELU_ROWS = 64  # few enough to stay in a core's cache from one pass to the next


@dataclass(frozen=True)
class Affine:
    weight: Float[Tensor, "outputs inputs"]
    bias: Float[Tensor, " outputs"] | None

    def __call__(self, x: Float[Tensor, "*rows inputs"], tanh_gelu: bool = False) -> Float[Tensor, "*rows outputs"]:
        # Autograd can follow neither of the shortcuts.
        shortcuts = x.is_cpu and x.dtype == torch.float32 and not x.requires_grad
        if shortcuts and USE_ONEDNN and x.numel() * len(self.weight) >= ONEDNN_FROM:
            activation, variant = ("gelu", "tanh") if tanh_gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self.weight, self.bias, activation, [], variant)
        if shortcuts and tanh_gelu:
            return self._biased_gelu(F.linear(x, self.weight))
        out = F.linear(x, self.weight, self.bias)
        return F.gelu(out, approximate="tanh") if tanh_gelu else out

    def _biased_gelu(self, hidden: Tensor) -> Tensor:
        for rows in hidden.split(GELU_ROWS):
            if self.bias is not None:
                rows += self.bias
            # (1 + tanh(u)) / 2 is sigmoid(2u), which a CPU computes faster.
            rows *= rows.square().mul_(GELU_SLOPE * GELU_CUBIC).add_(GELU_SLOPE).mul_(rows).sigmoid_()
        return hidden

    def contiguous(self) -> "Affine":
        return Affine(self.weight.contiguous(), self.bias)

    def rows(self, index: Tensor, size: int = 1) -> "Affine":
        """Return the map to some blocks of `size` outputs: a few heads, or a few tokens' logits."""
        weight = self.weight.unflatten(0, (-1, size)).index_select(0, index).flatten(0, 1)
        return Affine(weight, None if self.bias is None else self.bias.view(-1, size)[index].flatten())
