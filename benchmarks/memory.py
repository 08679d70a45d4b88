"""How the peak memory grows with ten times the prompts, for neurons, whole answers and `learned`. It hardly should.

The model is narrow, so that it is quick and its weights hide nothing, but has as many neurons and tokens as GPT-2.
Each figure is the peak of a process of its own. A prompt's tokens and readouts must take some room, but an added prompt
may not cost as much as the neurons of a single token, which are fewer than its logits.
"""

import argparse
import multiprocessing
import os

from benchmarks.machine import peak_host_mb
from circuiteval import evaluate
from circuiteval.circuits import graph_of
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.models.model import adopt_model
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny
from tests.command_line import rows_of

PROMPTS = 300
FACTOR = 10
D_MLP = 12288
TARGET_KB = tiny.LAYERS * D_MLP * 4 / 1024
CACHE_MB = 64  # small enough to be full at both sizes
WORDS = 15
# glibc keeps freed blocks of up to 32 MB, and oneDNN up to 1,024 kernels. Both would count as memory in use.
KEEP_NOTHING = {"MALLOC_MMAP_THRESHOLD_": "65536", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}
CASES = {
    "neurons, mean": ("neurons", "mean", tiny.prompts),
    "neurons, mean_clean": ("neurons", "mean_clean", tiny.prompts),
    "neurons, counterfactual": ("neurons", "counterfactual", tiny.prompts),
    "whole answers, heads, mean": ("heads", "mean", tiny.continued_prompts),
    "whole answers, neurons, mean": ("neurons", "mean", tiny.continued_prompts),
}


def peak_mb(case: str, n: int) -> float:
    """Of the reference runs, and the full, empty, circuit-only, knockout and restored runs with their KL."""
    universe, ablation, make = CASES[case]
    model = adopt_model(tiny.hf_model("gpt2", n_inner=D_MLP, vocab_size=50257), tiny.hf_tokenizer(), True)
    engine = Engine(model, "fast", cache_mb=CACHE_MB)
    graph = graph_of(universe, model.info)
    prompts = tokenize_prompts(make(n=n, lengths=(WORDS,)), tiny.tokenizer())
    circuit = graph.select(range(0, len(graph), max(3, len(graph) // 100)))
    runs = [FULL, EMPTY, *(Intervention(kind, circuit) for kind in RunKind)]
    engine.runner(prompts, ablation_from({"name": ablation}), graph, 0).run(runs, ReadoutLevel.VOCAB)
    return peak_host_mb()


def learned_peak_mb(case: str, n: int) -> float:
    """Of a whole `discover` with a trained mask of edges, which takes each of the fewer prompts more than once."""
    model = tiny.hf_model("gpt2", n_inner=D_MLP, vocab_size=50257)
    rows = rows_of(tiny.solved_prompts(model, n=n, lengths=(WORDS,)))
    settings = {"cache_mb": CACHE_MB, "baseline.sets": 0, "protocol.size": 100, "protocol.retrainings": 0}
    evaluate(model, None, rows, "discover", tokenizer=tiny.hf_tokenizer(), settings=settings)
    return peak_host_mb()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("only", nargs="*", help="the beginnings of some lines' names, such as whole")
    given = parser.parse_args()
    os.environ |= KEEP_NOTHING
    over = []
    for case, measure in {**dict.fromkeys(CASES, peak_mb), "learned": learned_peak_mb}.items():
        if given.only and not case.startswith(tuple(given.only)):
            continue
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            few, many = (pool.apply(measure, (case, n)) for n in (PROMPTS, FACTOR * PROMPTS))
        each = 1024 * (many - few) / ((FACTOR - 1) * PROMPTS)
        sizes = f"{PROMPTS:>5,}: {few:4.0f} MB {FACTOR * PROMPTS:>7,}: {many:4.0f} MB"
        print(f"{case:<30}{sizes}   {many / few:.2f}×, {each:.0f} KB for each added prompt", flush=True)
        if each > TARGET_KB:
            over.append(case)
    if over:
        raise SystemExit(f"More than {TARGET_KB:.0f} KB for each added prompt: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
