"""The matrix products, where nearly all of the time goes."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

# oneDNN is what torch.compile uses on a CPU. On packed weights it beats the default BLAS, and with AVX-512 on any.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
USE_ONEDNN = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
PACKED_FOR_ROWS = 256  # only a hint for the layout, which serves any number
ONEDNN_FROM = 1 << 25  # multiplications; below this, building the kernel for a new shape costs more than it saves
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
GELU_ROWS = 64  # few enough to stay in a core's cache from one pass to the next


class PackedWeights:
    """Copies of weights in the order in which oneDNN reads them. Each is made on first use, while there is room."""

    def __init__(self) -> None:
        self.reset(room=0)

    def reset(self, room: int) -> None:
        """Drop the copies, and allow so many bytes of new ones."""
        self._room = room
        self._copies: dict[Tensor, Tensor] = {}

    def of(self, weight: Tensor) -> Tensor | None:
        if weight not in self._copies and weight.nbytes <= self._room:
            self._copies[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), PACKED_FOR_ROWS)
            self._room -= weight.nbytes
        return self._copies.get(weight)


@dataclass(frozen=True)
class Affine:
    weight: Float[Tensor, "outputs inputs"]
    bias: Float[Tensor, " outputs"] | None
    packed: PackedWeights | None = None  # for a map that is used again and again

    def __call__(self, x: Float[Tensor, "*rows inputs"], tanh_gelu: bool = False) -> Float[Tensor, "*rows outputs"]:
        # Autograd can follow neither of the shortcuts.
        shortcuts = x.is_cpu and x.dtype == self.weight.dtype == torch.float32 and not x.requires_grad
        if shortcuts and (weight := self._for_onednn(x)) is not None:
            fused = tanh_gelu and HAS_AVX512  # With AVX2, oneDNN's GELU is the slower one.
            activation, variant = ("gelu", "tanh") if fused else ("none", "")
            out = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, self.bias, activation, [], variant)
            return _gelu_in_place(out) if tanh_gelu and not fused else out
        out = F.linear(x, self.weight, self.bias)
        if not tanh_gelu:
            return out
        return _gelu_in_place(out) if shortcuts else F.gelu(out, approximate="tanh")

    def _for_onednn(self, x: Tensor) -> Tensor | None:
        """Return the weight that oneDNN should multiply by, or None where the default BLAS is quicker."""
        if not USE_ONEDNN or x.numel() * len(self.weight) < ONEDNN_FROM:
            return None
        packed = self.packed.of(self.weight) if self.packed else None
        return self.weight if packed is None and HAS_AVX512 else packed

    def contiguous(self) -> "Affine":
        return replace(self, weight=self.weight.contiguous())

    def packed_in(self, packed: PackedWeights) -> "Affine":
        return replace(self, packed=packed)

    def rows(self, index: Tensor, size: int = 1) -> "Affine":
        """Return the map to some blocks of `size` outputs: a few heads, or a few tokens' logits."""
        weight = self.weight.unflatten(0, (-1, size)).index_select(0, index).flatten(0, 1)
        return Affine(weight, None if self.bias is None else self.bias.view(-1, size)[index].flatten())


def _gelu_in_place(hidden: Tensor) -> Tensor:
    for rows in hidden.split(GELU_ROWS):
        # (1 + tanh(u)) / 2 is sigmoid(2u), which a CPU computes faster.
        rows *= rows.square().mul_(GELU_SLOPE * GELU_CUBIC).add_(GELU_SLOPE).mul_(rows).sigmoid_()
    return hidden
