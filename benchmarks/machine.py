"""What the benchmark ran on, and how fast that can multiply."""

import platform
import re
import time
from pathlib import Path

import torch

SHAPES = ((1024, 768, 3072), (2048, 3072, 768), (2048, 2048, 2048))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.is_file() else None
    processor = named[1] if named else platform.processor()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{device.type}, {processor} ({vectors}), {torch.get_num_threads()} threads, torch {torch.__version__}"


def mm_peak(device: torch.device) -> float:
    """The best float32 rate of `torch.mm` over a few large shapes, in operations a second."""
    rates = []
    for rows, inner, columns in SHAPES:
        scale = 1 if device.type == "cpu" else 4
        a, b = (
            torch.randn(scale * rows, scale * inner, device=device),
            torch.randn(scale * inner, scale * columns, device=device),
        )
        out = a @ b
        for _ in range(4):
            out[0, 0].item()
            start = time.perf_counter()
            torch.mm(a, b, out=out)[0, 0].item()
            rates.append(2 * a.numel() * b.shape[1] / (time.perf_counter() - start))
    return max(rates)
