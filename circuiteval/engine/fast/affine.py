"""The matrix products, where nearly all of the time goes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# The kernel that torch.compile uses on a CPU. In plain float32 it beats the default BLAS, most of all on AMD cores.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
ONEDNN_FROM = 1 << 25  # multiplications; below this, building the kernel for a new shape costs more than it saves


@dataclass(frozen=True)
class Affine:
    weight: Tensor  # [out, in]
    bias: Tensor | None

    def __call__(self, x: Tensor, tanh_gelu: bool = False) -> Tensor:
        if HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.numel() * len(self.weight) >= ONEDNN_FROM:
            activation = ("gelu", [], "tanh") if tanh_gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self.weight, self.bias, *activation)
        out = F.linear(x, self.weight, self.bias)
        return F.gelu(out, approximate="tanh") if tanh_gelu else out

    def rows(self, index: Tensor, size: int = 1) -> "Affine":
        """Only some blocks of `size` outputs: a few heads, or a few tokens' logits."""
        weight = self.weight.unflatten(0, (-1, size)).index_select(0, index).flatten(0, 1)
        return Affine(weight, None if self.bias is None else self.bias.view(-1, size)[index].flatten())
