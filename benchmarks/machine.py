"""What the benchmark ran on, and how fast that can multiply."""

import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import torch

SHAPES = ((1024, 768, 3072), (2048, 3072, 768), (2048, 2048, 2048))
SECONDS_PER_SHAPE = 1.0

T = TypeVar("T")


def peak_host_mb(usage: resource.struct_rusage | None = None) -> float:
    """The most memory that a process has held: by default this one."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.is_file() else None
    processor = named[1] if named else platform.processor()
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{device.type}, {processor} ({vectors}), {torch.get_num_threads()} threads, torch {torch.__version__}"


def mm_rates(device: torch.device) -> tuple[float, float]:
    """`torch.mm` in float32, in operations a second: its best shape's sustained rate, and the best single product.

    On a shared machine the two differ, and only the first can be kept up for the length of a run.
    """
    sustained = 0.0
    burst = 0.0
    scale = 1 if device.type == "cpu" else 4
    for rows, inner, columns in (tuple(scale * size for size in shape) for shape in SHAPES):
        a = torch.randn(rows, inner, device=device)
        b = torch.randn(inner, columns, device=device)
        out = a @ b
        out[0, 0].item()
        seconds: list[float] = []
        while sum(seconds) < SECONDS_PER_SHAPE:
            start = time.perf_counter()
            torch.mm(a, b, out=out)[0, 0].item()
            seconds.append(time.perf_counter() - start)
        operations = 2 * rows * inner * columns
        sustained = max(sustained, operations * len(seconds) / sum(seconds))
        burst = max(burst, operations / min(seconds))
    return sustained, burst


def median_with_range(ratios: Iterable[float], digits: int = 1) -> str:
    """Of the rounds' ratios."""
    ordered = sorted(ratios)
    return f"{statistics.median(ordered):.{digits}f}× ({ordered[0]:.{digits}f}–{ordered[-1]:.{digits}f})"


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Each side ends by copying its figures to the host, so a GPU's work is done when it returns."""
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value
