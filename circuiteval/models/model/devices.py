"""Where a model runs."""

import torch

from circuiteval.core import InputError, listed, unknown


def choose_device(name: str) -> torch.device:
    """Return the named device. `auto` never takes MPS, where TransformerLens reports silently wrong results."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device("cuda" if available["cuda"] else "cpu")
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise unknown("device", name, ["auto", *available])
    if not available[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"device={name} isn't available on this machine. Use device=auto.")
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


def require_one_device(model: torch.nn.Module) -> None:
    devices = sorted({str(weight.device) for weight in model.parameters()})
    if "meta" in devices:
        raise InputError(
            "Some of the model's weights are offloaded, or were never loaded, and the protocols read them all. "
            "Load it onto one device, without device_map. Half precision halves the memory that it needs."
        )
    if len(devices) > 1:
        raise InputError(
            f"The model is spread over {listed(devices)}, and the engine runs on one device. "
            "Load it onto one, without device_map. Half precision halves the memory that it needs."
        )
