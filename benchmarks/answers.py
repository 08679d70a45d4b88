"""Times answers of three tokens beside answers of one: GPT-2 small, 64 IOI prompts, mean ablation.

The answer and the wrong one differ from their first token on, which is the costliest case.
"""

import argparse
import statistics
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.__main__ import IOI, MODEL, lds, neuron_circuits, warmed
from benchmarks.machine import describe, median_with_range, timed
from circuiteval import catalogue
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import Intervention, RunKind
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts import PromptSet

PROMPTS = 64
SETS = 4
TARGET = 2.5


def seconds(engine: Engine, prompts: PromptSet, interventions: list[Intervention]) -> tuple[float, float]:
    """The runs alone, and with the full and reference runs."""
    engine.cache.clear()
    on = np.arange(len(prompts))
    setup, runner = timed(partial(warmed, engine, prompts, interventions[0].selection.graph, on))
    runs, _ = timed(partial(lds, runner, interventions, on))
    return runs, setup + runs


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()

    info = read_model_info(MODEL)
    device = choose_device(given.device)
    engine = Engine(load_model(info, "float32", device), "fast", cache_mb=4096)
    short = catalogue.task("ioi").draw(info.tokenizer, PROMPTS, seed=0)
    rest = tuple(info.tokenizer.pieces(" at once"))
    assert len(rest) == 2
    long = PromptSet(
        [replace(item, answers=(item.answers[0] + rest,), wrongs=(item.wrongs[0] + rest,)) for item in short.items]
    )
    heads = [Intervention(RunKind.CIRCUIT, each) for each in IOI.everywhere().random_like(SETS, 0, "uniform")]
    over = []
    print(f"{describe(device)}. Circuit-only runs of {SETS} sets, at all positions.")
    for name, runs in {"26 heads": heads, "100 neurons": neuron_circuits(engine, short, SETS)}.items():
        engine.choice(runs[0].selection.graph)
        rounds = np.array([[seconds(engine, each, runs) for each in (short, long)] for _ in range(given.rounds)])
        warm, cold = (rounds[:, 1] / rounds[:, 0]).T
        each = 1000 * np.median(rounds[:, 1, 0]) / (SETS * PROMPTS)
        print(f"{name}: {each:.1f} ms, {median_with_range(warm, 2)} as long. Cold: {median_with_range(cold, 2)}.")
        if statistics.median(warm) > TARGET:
            over.append(name)
    if over:
        raise SystemExit(f"More than {TARGET} times as long: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
