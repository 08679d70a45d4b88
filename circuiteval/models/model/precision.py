"""Computing in float32 from weights that stay in half precision, for the logits and for the checks at load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

HALF = (torch.bfloat16, torch.float16)
# Entries of a matrix that are converted together: few enough for a CPU's cache, and enough to keep a GPU busy.
ON_CPU_AT_ONCE = 1 << 22
ON_GPU_AT_ONCE = 1 << 25


def in_float32(dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Return a context in which a model of this dtype computes as its float32 copy would, without that copy."""
    return _Float32() if dtype in HALF else nullcontext()


@contextmanager
def float32_logits(bridge: Any, dtype: torch.dtype) -> Iterator[None]:
    """Make one forward pass, of the bridge or of the model inside it, go on in float32 from the final norm."""
    with ExitStack() as undo:

        def begin(module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            undo.enter_context(_Float32())
            return tuple(map(_widened, inputs))

        if dtype in HALF:
            first = bridge.ln_final if hasattr(bridge, "ln_final") else bridge.unembed
            undo.enter_context(first.register_forward_pre_hook(begin, prepend=True))
        yield


def float32_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear` in float32 at least. A weight in half precision is converted a few rows at a time."""
    if weight.dtype not in HALF:
        return F.linear(x, weight, bias)
    rows = max(1, (ON_CPU_AT_ONCE if weight.is_cpu else ON_GPU_AT_ONCE) // weight.shape[1])
    x = x.float()
    out = torch.cat([_call_widened(F.linear, (x, part), {}) for part in weight.split(rows)], dim=-1)
    return out if bias is None else out.add_(bias)


class _Float32(TorchFunctionMode):
    """Converts a half-precision tensor where it meets a float32 one, and makes every new tensor float32."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") == "__get__":
            return function(*args)
        if function is F.linear and not kwargs:
            return float32_linear(*args)
        leaves = tree_leaves((args, kwargs))
        dtypes = {each.dtype for each in leaves if isinstance(each, Tensor)}
        asks_for_half = any(isinstance(each, torch.dtype) and each in HALF for each in leaves)
        if asks_for_half or (torch.float32 in dtypes and not dtypes.isdisjoint(HALF)):
            return _call_widened(function, args, kwargs)
        out = function(*args, **kwargs)
        # Rows that are looked up, as by an embedding, are new. A view of a weight is converted where it is used.
        return _widened(out) if isinstance(out, Tensor) and not out._is_view() else out


def _call_widened(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def call() -> Any:
        return function(*tree_map(_widened, args), **tree_map(_widened, kwargs))

    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    has_matrix = any(each.dtype in HALF and each.ndim > 1 for each in tensors)
    if has_matrix and torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        # Autograd would keep each converted matrix, which adds up to a float32 copy of the model.
        return checkpoint(call, use_reentrant=False, preserve_rng_state=False)
    return call()


def _widened(value: Any) -> Any:
    """Return float32 for a half-precision dtype, a float32 copy for such a tensor, and anything else as it is."""
    if isinstance(value, Tensor):
        return value.float() if value.dtype in HALF else value
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF else value
