"""Times whole commands on GPT-2 and IOI, start-up and statistics included, each in a process of its own.

`engines` sets `+protocol=all` on `fast` against `hooks`; `scaling` sets 2,000 prompts against 200.
"""

import argparse
import os
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from circuiteval import Result, load_result


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    result: Result


def measure(*overrides: str) -> Measured:
    folder = Path("outputs") / f"benchmark-{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    command = [sys.executable, "-m", "circuiteval", "wandb.mode=disabled", *overrides, f"hydra.run.dir={folder}"]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    measured = Measured(seconds, peak, load_result(folder))
    print(f"{' '.join(overrides)}: {seconds:.0f} s, {peak:.0f} MB at the peak, in {folder}", flush=True)
    return measured


def engines(overrides: list[str]) -> None:
    fast, hooks = (measure("+protocol=all", *overrides, f"engine={engine}") for engine in ("fast", "hooks"))
    for name, info in fast.result.protocols.items():
        print(f"  {name:<10}{info.seconds:7.1f} s on fast{hooks.result.protocols[name].seconds:8.1f} s on hooks")
    pairs = zip(fast.result.metrics, hooks.result.metrics, strict=True)
    difference, metric = max((abs((a.value or 0) - (b.value or 0)), a.id) for a, b in pairs)
    print(f"fast is {hooks.seconds / fast.seconds:.2f}× as quick. The largest gap is {difference:.0e}, in {metric}.")
    if fast.result.verdicts != hooks.result.verdicts:
        raise SystemExit("The verdicts differ.")


def scaling(overrides: list[str]) -> None:
    few, many = (measure("+protocol=all", *overrides, f"prompts.n={n}") for n in (200, 2000))
    time_ratio, memory_ratio = many.seconds / few.seconds, many.peak_mb / few.peak_mb
    print(f"Ten times the prompts take {time_ratio:.1f}× the time and {memory_ratio:.2f}× the memory.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole", description=__doc__)
    parser.add_argument("which", choices=["engines", "scaling"])
    parser.add_argument("overrides", nargs="*", help="such as 'protocol.only=[faith,c20]'")
    given = parser.parse_args()
    {"engines": engines, "scaling": scaling}[given.which](given.overrides)
