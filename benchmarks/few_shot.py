"""Times few-shot prompts at the default batch size against one batch, on GPT-2 small with 200 IOI prompts.

Each side starts from an empty cache, and makes the full and the empty run and the circuit's three.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.machine import describe, median_with_range, timed
from circuiteval import catalogue
from circuiteval.circuits import Selection, choose, graph_of, place
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, RunKind
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts import Prompt, PromptSet
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts

PROMPTS = 200
AT_MOST = 1.3
AGREEMENT = 2e-3
CASES = (("heads", "mean"), ("heads", "zero"), ("edges", "counterfactual"), ("neurons", "mean"))


def after(shots: str, prompt: Prompt) -> Prompt:
    moved = {name: offset + len(shots) for name, offset in prompt.positions.items()}
    return replace(prompt, text=shots + prompt.text, counterfactual=f"{shots}{prompt.counterfactual}", positions=moved)


def lds(engine: Engine, prompts: PromptSet, ablation: str, circuit: Selection) -> np.ndarray:
    engine.cache.clear()
    runner = engine.runner(prompts, ablation_from({"name": ablation}), circuit.graph, 0)
    runs = [FULL, EMPTY, *(Intervention(kind, circuit) for kind in RunKind)]
    return np.stack([read["ld"] for read in runner.run(runs)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.few_shot", description=__doc__)
    parser.add_argument("--shots", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()

    info = read_model_info("openai-community/gpt2")
    model = load_model(info, "float32", choose_device(given.device))
    task = catalogue.task("ioi")
    examples = task.draw(info.tokenizer, given.shots, seed=1).items
    shots = "".join(f"{item.prompt.text}{item.prompt.answer[0]}.\n" for item in examples)
    drawn = task.draw(info.tokenizer, PROMPTS, seed=0).items
    prompts = tokenize_prompts([after(shots, item.prompt) for item in drawn], info.tokenizer)
    neurons = graph_of("neurons", info)
    circuits = {
        "heads": place(choose(catalogue.circuit("ioi")), info).selection.everywhere(),
        "edges": place(choose(catalogue.circuit("ioi_edges")), info).selection,
        "neurons": neurons.select(range(0, len(neurons), len(neurons) // 100)),
    }
    default, single = Engine(model, "fast"), Engine(model, "fast", batch_size=100 * PROMPTS)
    single.budget.batch_bytes = 1 << 50  # so that edges and neurons get no smaller batches

    over = []
    for level, ablation in CASES:
        ratios = []
        for engine in (default, single):
            engine.choice(circuits[level].graph)
        for _ in range(given.rounds):
            (ours, got), (theirs, want) = (
                timed(partial(lds, engine, prompts, ablation, circuits[level])) for engine in (default, single)
            )
            if (gap := np.abs(got - want).max()) > AGREEMENT:
                raise SystemExit(f"The two sides' LDs differ by {gap:.2g}.")
            ratios.append(ours / theirs)
        print(f"{level}, {ablation}: {ours:.1f} s, {median_with_range(ratios, digits=2)} as long as in one batch")
        if np.median(ratios) > AT_MOST:
            over.append(f"{level}, {ablation}")
    print(f"{describe(model.device)}. The prompts share {len(info.tokenizer.encode(shots))} tokens.")
    if over:
        raise SystemExit(f"More than {AT_MOST}× as long: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
