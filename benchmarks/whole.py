"""Times whole commands on GPT-2 and IOI, start-up and statistics included, each in a process of its own.

`engines` sets `+protocol=all` on `fast` against `hooks`; `scaling` sets 2,000 prompts against 200; `release` sets this
code against another checkout's; `random_sets` sets D08's random sets, at all positions, against plain passes; and
`learned` sets `discover` at its defaults against `protocol.method=eap_ig`.
"""

import argparse
import os
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from benchmarks.machine import median_with_range, peak_host_mb
from benchmarks.peers import plain_pass
from circuiteval import Result, catalogue, load_result
from circuiteval.models import read_model_info
from circuiteval.models.model import choose_device

ROUNDS = 3
SETS = (2, 62)
LEARNED_AT_MOST = 5  # times the time of eap_ig


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    result: Result


def measure(*overrides: str, checkout: Path | None = None) -> Measured:
    folder = Path("outputs") / f"benchmark-{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    command = [sys.executable, "-P", "-m", "circuiteval", "wandb.mode=disabled", *overrides, f"hydra.run.dir={folder}"]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    # With -P, the working folder doesn't decide which code runs.
    environment = os.environ | {"PYTHONPATH": str((checkout or Path(__file__).parents[1]).resolve())}
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, environment, file_actions=quiet), 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    peak = peak_host_mb(usage)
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
    protocol = [] if any(each.startswith("+protocol=") for each in overrides) else ["+protocol=all"]
    few, many = (measure(*protocol, *overrides, f"prompts.n={n}") for n in (200, 2000))
    time_ratio = many.seconds / few.seconds
    memory_ratio = many.peak_mb / few.peak_mb
    print(f"Ten times the prompts take {time_ratio:.1f}× the time and {memory_ratio:.2f}× the memory.")


def release(arguments: list[str]) -> None:
    """The first argument is the folder of the other checkout."""
    checkout, *overrides = arguments
    if not (Path(checkout) / "circuiteval").is_dir():
        raise SystemExit(f"{checkout} is no checkout of circuiteval.")
    theirs, ours = (measure("+protocol=all", *overrides, checkout=each) for each in (Path(checkout), None))
    for name, info in ours.result.protocols.items():
        print(f"  {name:<10}{info.seconds:7.1f} s here{theirs.result.protocols[name].seconds:8.1f} s there")
    print(f"This code takes {ours.seconds / theirs.seconds:.2f}× the time of that checkout's.")


def random_sets(overrides: list[str]) -> None:
    """A set costs the difference between two commands, over the difference in their sets."""
    prompts = catalogue.task("ioi").draw(read_model_info("openai-community/gpt2").tokenizer, 200, seed=0)
    plain = plain_pass([prompts.items[i].tokens for i in prompts.stratified(64, seed=0)], choose_device("auto"))
    ratios = []
    for _ in range(ROUNDS):
        before = plain()
        few, many = (
            measure("+protocol=d08", "circuit.positions=false", *overrides, f"baseline.sets={n}") for n in SETS
        )
        each = (many.seconds - few.seconds) / (SETS[1] - SETS[0])
        after = plain()
        ratios.append((before + after) / 2 / each)
        print(f"A random set takes {each:.2f} s, and a plain pass {before:.2f} s before and {after:.2f} s after.")
    print(f"Random sets run {median_with_range(ratios, digits=2)} as fast as a plain batched pass.")


def learned(overrides: list[str]) -> None:
    command = ["+protocol=discover", "prompts=ioi", *overrides]
    first_order, trained = (measure(*command, *method) for method in (["protocol.method=eap_ig"], []))
    ratio = trained.seconds / first_order.seconds
    print(
        f"learned takes {ratio:.1f}× the time of eap_ig, and {trained.peak_mb / first_order.peak_mb:.2f}× its memory."
    )
    if ratio > LEARNED_AT_MOST:
        raise SystemExit(f"That is more than {LEARNED_AT_MOST}× the time.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole", description=__doc__)
    benchmarks = {each.__name__: each for each in (engines, scaling, release, random_sets, learned)}
    parser.add_argument("which", choices=benchmarks)
    parser.add_argument("overrides", nargs="*", help="such as 'protocol.only=[faith,c20]'")
    given = parser.parse_args()
    benchmarks[given.which](given.overrides)
