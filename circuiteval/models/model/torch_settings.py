"""How torch is set up for a run: its device, and its defaults in place of whatever the caller has set."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from circuiteval.core import InputError, unknown


class AbsentDevice(InputError):
    """A device that another machine may have."""


def choose_device(name: str) -> torch.device:
    """Return the named device. `auto` never takes MPS, where TransformerLens reports silently wrong results."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device("cuda" if available["cuda"] else "cpu")
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise unknown("device", name, ["auto", *available])
    if not available[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise AbsentDevice(f"device={name} isn't available on this machine. Use device=auto.")
    return torch.device(name)


def slow_dtype(dtype: torch.dtype, device: torch.device) -> str | None:
    """Return a warning if torch has no fast kernels for this half precision on this CPU."""
    probe = {torch.bfloat16: "_is_mkldnn_bf16_supported", torch.float16: "_is_mkldnn_fp16_supported"}.get(dtype)
    if device.type != "cpu" or probe is None:
        return None
    if torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, probe)():
        return None
    return (
        f"Warning: torch has no fast kernels for {str(dtype).removeprefix('torch.')} on this CPU, so the run may take "
        "ten times as long as in float32, or more. Use float32 if the model fits in memory."
    )


@contextmanager
def torch_defaults(model: Any) -> Iterator[None]:
    """Run the block under torch's defaults, with a caller's model in eval mode, and then restore their settings."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # Only where needed, since such a context slows every call of torch.
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        undo.enter_context(full_precision())
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        undo.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        torch.default_generator.manual_seed(0)
        if isinstance(model, torch.nn.Module):
            _make_ready(model, undo)
        yield


def _make_ready(model: torch.nn.Module, undo: ExitStack) -> None:
    """Turn dropout off, and put copies in place of tensors made in inference mode, which let no gradient through."""
    copies: dict[int, Any] = {}  # so that tied weights stay tied
    # Neither a bridge nor its inner model holds all of the other's modules.
    for module in {*model.modules(), *getattr(model, "original_model", model).modules()}:
        undo.callback(setattr, module, "training", module.training)
        module.training = False
        holders: list[Any] = [module._parameters, module._buffers]
        for held in holders:
            for name, tensor in held.items():
                if tensor is not None and tensor.is_inference():
                    undo.callback(held.update, {name: tensor})
                    held[name] = copy.deepcopy(tensor, copies)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float32 matrix products in float32. With TF32, two executors differ by more than their check allows."""
    # Since torch 2.9 each backend has a switch of its own, beside the common one.
    backends: list[Any] = [torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)]
    own = [(each, each.fp32_precision) for each in backends if hasattr(each, "fp32_precision")]
    common = "highest"
    with suppress(RuntimeError):  # torch won't read the common switch once the others disagree with it
        common = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(common)
        for backend, precision in own:
            backend.fp32_precision = "none"  # which inherits
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
