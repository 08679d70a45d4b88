"""Runs the check, and prints a row as soon as it is measured. The exit status is 1 if any row failed."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.gpu_check import agreement, timing
from benchmarks.gpu_check.models import REAL_SHAPES, TINY_SHAPES, Shape, needed_bytes, random_model
from benchmarks.machine import describe, peak_host_mb
from circuiteval import InputError
from circuiteval.engine.batching import free_memory
from circuiteval.models.model import choose_device, full_precision
from circuiteval.models.quiet import libraries_quiet

GIB = 1 << 30
OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"

Measured = tuple[list[str], str | None]  # a row's cells, and what is wrong, if anything


def main() -> int:
    device = choose_device("auto")
    print(f"Device: {describe(device)}")
    if device.type == "cuda":
        return check(REAL_SHAPES, device)
    print("There is no GPU, so this runs tiny shapes on the CPU. The peak memory is that of the process.")
    return check(TINY_SHAPES, device)


def check(shapes: Sequence[Shape], device: torch.device) -> int:
    """Print both tables for these shapes, and return the exit status."""
    start = time.perf_counter()
    outcomes = []
    with libraries_quiet(), full_precision():
        print("\nFast against plain: the error, as a share of the effect that is measured")
        _print_row("", "", [each.work for each in agreement.COMPARISONS])
        _print_row("model", "dtype", [*(each.of for each in agreement.COMPARISONS), "limit", "peak GiB"])
        for shape in shapes:
            outcomes += [_row(shape, dtype, device, _compared) for dtype in agreement.LIMITS]

        print(f"\nTime on {timing.PROMPTS} prompts: in seconds, and as a multiple of a plain batched pass over them")
        _print_row("model", "dtype", ["plain", *(cell for name in timing.PROTOCOLS for cell in (name, "")), "peak GiB"])
        outcomes += [_row(shape, shape.timed_in, device, _timed) for shape in shapes]
    counts = ", ".join(f"{outcomes.count(each)} {each}" for each in (OK, FAILED, SKIPPED) if each in outcomes)
    print(f"\n{counts}, in {time.perf_counter() - start:.0f} s.")
    return int(FAILED in outcomes or OK not in outcomes)


def _row(shape: Shape, dtype: torch.dtype, device: torch.device, measure: Callable[[Any], Measured]) -> str:
    """Measure a new model if it fits, print its row, and return the outcome."""
    label = (shape.name, str(dtype).removeprefix("torch."))
    free_memory()  # of the last row's model
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        free, _ = torch.cuda.mem_get_info(device)
        if (needed := needed_bytes(shape, dtype)) > free:
            _print_row(*label, [], f"{SKIPPED}: it needs about {needed / GIB:.0f} GiB, and {free / GIB:.1f} are free")
            return SKIPPED
    try:
        cells, fault = measure(random_model(shape, dtype, device))
    except (InputError, timing.Unfinished, torch.OutOfMemoryError) as error:
        _print_row(*label, [], f"{FAILED}: {error}")
        return FAILED
    peak = torch.cuda.max_memory_allocated(device) / GIB if device.type == "cuda" else peak_host_mb() / 1024
    _print_row(*label, [*cells, f"{peak:.1f}"], f"{FAILED}: {fault}" if fault else OK)
    return FAILED if fault else OK


def _compared(model: Any) -> Measured:
    limit = agreement.LIMITS[model.dtype]
    errors = agreement.errors_of(model)
    # A NaN is beyond the limit too.
    beyond = [f"{each.work} of {each.of}" for each, error in errors.items() if not error <= limit]
    cells = [*(f"{error:.1e}" for error in errors.values()), f"{limit:g}"]
    return cells, ", ".join(beyond) or None


def _timed(model: Any) -> Measured:
    plain, protocols = timing.time_protocols(model)
    cells = [cell for seconds in protocols.values() for cell in (f"{seconds:.1f}", f"{seconds / plain:.1f}×")]
    return [f"{plain:.3f}", *cells], None


def _print_row(model: str, dtype: str, cells: Sequence[str], ending: str = "") -> None:
    print(f"{model:<12} {dtype:<8}{''.join(f'{cell:>9}' for cell in cells)}  {ending}".rstrip(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
