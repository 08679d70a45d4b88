"""How the time grows with ten times the prompts, or ten times the random sets. It should grow 12 times at most.

Whatever costs the same for each prompt hides what grows faster. So the model is tiny, the prompts are many, and each
line times one part alone: an ablation's runs without their statistics, or statistics without a model.
"""

import argparse
import gc
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

from benchmarks.machine import describe, median_with_range
from circuiteval import catalogue
from circuiteval.circuits import EdgeGraph, Graph, NodeGraph, circuit_of
from circuiteval.engine.ablations.methods import METHODS, ablation_from
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, RunKind
from circuiteval.models import ModelInfo
from circuiteval.models.model import adopt_model
from circuiteval.prompts import PromptSet
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.characterisation import e6b_cross_task as e6b
from circuiteval.protocols.faithfulness.d01_derived_metrics import template_effect
from circuiteval.protocols.framework.inputs import BaselineSettings
from circuiteval.protocols.generalisation import d09_subnetwork_probe as d09
from tests import tiny

FACTOR = 10
TARGET = 12
# The smaller sizes.
PROMPTS = 1000  # for an ablation
ROWS = 3000  # for η²
SETS = 400  # for D09 and E6b
LAYERS = 2
WORDS = 6  # in a prompt
E6B_SHAPE = (12, 12)  # layers and heads: random sets never repeat, so there must be enough to draw
COMPARED = 64  # prompts on which the random sets are scored
HEADS = NodeGraph("heads", LAYERS, tiny.HEADS)
EDGES = EdgeGraph("edges", LAYERS, tiny.HEADS)

Work = Callable[[], object]


@cache
def engine() -> Engine:
    return Engine(adopt_model(tiny.hf_model("gpt2", num_hidden_layers=LAYERS), tiny.hf_tokenizer(), True), "fast")


@cache
def prompt_set(n: int, counterfactuals: bool = True, own_templates: bool = False) -> PromptSet:
    """Of one length and one template, so that all are in one group; or each alone, and of ten lengths."""
    lengths = tuple(range(WORDS, WORDS + 10)) if own_templates else (WORDS,)
    prompts = tiny.prompts(n, lengths=lengths, counterfactuals=counterfactuals)
    if own_templates:
        prompts = [replace(prompt, template=str(prompt.row)) for prompt in prompts]
    return tokenize_prompts(prompts, tiny.tokenizer())


def ablated_runs(name: str, n: int, graph: Graph = HEADS, **kind: bool) -> Work:
    """The reference, and the full, empty, circuit-only and knockout runs."""
    fitted = METHODS[name].fitted
    ablation = ablation_from(catalogue.option("ablation", name) | ({"steps": 1} if fitted else {}))
    prompts = prompt_set(n, **kind)
    circuit = graph.select(range(0, len(graph), 3))
    runs = [FULL, EMPTY, Intervention(RunKind.CIRCUIT, circuit), Intervention(RunKind.KNOCKOUT, circuit)]
    engine().choice(graph)

    def work() -> object:
        engine().cache.clear()
        if fitted:
            return engine().fitted_runner(prompts, engine().fitter(prompts, ablation, graph, 0)).run(runs)
        return engine().runner(prompts, ablation, graph, 0).run(runs)

    return work


def eta_squared(n: int) -> Work:
    """With its permutation test, on ten prompts for each template."""
    rng = np.random.default_rng(0)
    faith = Findings("faith")
    faith.exact("FAITH.faithfulness", 1)
    described = {"prompt": np.arange(n).astype(str), "answer": "a", "wrong": "b", "template": np.arange(n) // 10}
    faith.tables["prompts"] = pd.DataFrame(described | {"ld_full": rng.random(n), "ld_circuit": rng.random(n)})
    return lambda: template_effect(faith, "", Findings("d01"))


def d09_verdicts(sets: int) -> Work:
    """From the probes' hits on."""
    hits = np.random.default_rng(0).random((COMPARED, 3 + sets)) < 0.5
    return lambda: d09._judge(list(d09.COMPANIONS), hits, Sample.of(COMPARED), Findings("d09"))


def e6b_verdicts(folder: Path, sets: int) -> Work:
    """The whole protocol, with three other tasks, on random numbers in place of a model's LD."""
    rng = np.random.default_rng(0)
    files = [folder / f"{seed}.jsonl" for seed in range(1, 4)]
    for seed, path in enumerate(files, 1):
        rows = [{"prompt": p.text, "answer": p.answer, "wrong": p.wrong} for p in tiny.prompts(COMPARED, seed)]
        path.write_text("\n".join(map(json.dumps, rows)))
    runner = SimpleNamespace(run=lambda runs, on: [{"ld": ld} for ld in rng.random((len(runs), len(on)))])
    selection = NodeGraph("heads", *E6B_SHAPE).select([1, 6])
    context = RunContext(
        model_info=ModelInfo("none", "", *E6B_SHAPE, tiny.tokenizer()),
        load_engine=lambda: SimpleNamespace(runner=lambda *_: runner),
        seed=0,
        baseline=BaselineSettings(sets=sets, prompts=COMPARED, match="uniform"),
        ablation=ablation_from({"name": "mean"}),
        circuit=circuit_of(selection),
        selection=selection,
        prompts=prompt_set(COMPARED),
    )
    assert len(context.random_sets()) == sets
    settings = e6b.Settings(threshold=2, factor=2, min_tasks=3, tasks=list(map(str, files)))
    return lambda: e6b.run(context, settings, Findings("e6b"))


def cases(folder: Path) -> dict[str, tuple[Callable[[int], Work], int]]:
    """By name: what prepares the work for a size, and the smaller size."""
    ablations = {name: partial(ablated_runs, name) for name in METHODS}
    ablations["mean, no counterfactuals"] = partial(ablated_runs, "mean", counterfactuals=False)
    for name in ("mean", "mean_clean", "resample"):
        ablations[f"{name}, small groups"] = partial(ablated_runs, name, own_templates=True)
    ablations["mean_clean, edges"] = partial(ablated_runs, "mean_clean", graph=EDGES)
    others = {"η²": (eta_squared, ROWS), "D09": (d09_verdicts, SETS), "E6b": (partial(e6b_verdicts, folder), SETS)}
    return {name: (prepare, PROMPTS) for name, prepare in ablations.items()} | others


def cpu_seconds(work: Work) -> float:
    # Python's collector would otherwise walk through the larger prompt set while the smaller one is timed.
    gc.collect()
    gc.freeze()
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("only", nargs="*", help="the beginnings of some lines' names, such as resample")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{describe(torch.device('cpu'))}. Times are CPU seconds.")
    over = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (prepare, size) in cases(Path(folder)).items():
            if given.only and not name.startswith(tuple(given.only)):
                continue
            small = prepare(size)
            large = prepare(FACTOR * size)
            small()  # pays for the imports
            rounds = [[cpu_seconds(work) for work in (small, large, small)] for _ in range(given.rounds)]
            times = [((before + after) / 2, many) for before, many, after in rounds]
            ratios = [many / few for few, many in times]
            (few, many) = np.median(times, axis=0)
            sizes = f"{size:>6,}: {few:5.2f} s {FACTOR * size:>8,}: {many:5.2f} s"
            print(f"{name:<34}{sizes}   {median_with_range(ratios)}", flush=True)
            if statistics.median(ratios) > TARGET:
                over.append(name)
    if over:
        raise SystemExit(f"More than {TARGET} times as long: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
