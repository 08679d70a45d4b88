"""Times the scores of all of GPT-2 small's edges: against the fast engine's full run, and beside TransformerLens.

Each timing starts with an empty cache, so it holds the full run and the reference runs that the scores need.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.machine import describe, median_with_range, timed
from circuiteval import catalogue
from circuiteval.circuits import EdgeGraph
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import FULL, Objective
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts import PromptSet, TokenizedPrompt

GRAPH = EdgeGraph("edges", 12, 12)
FOLDS = 20
AGREEMENT = 1e-3  # of the largest score
METHODS = {"eap_ig": Objective(steps=5), "eap": Objective()}


def cold(engine: Engine, prompts: PromptSet, ablation: str, work: Callable[[InterventionRunner], object]) -> float:
    engine.cache.clear()
    return timed(lambda: work(engine.runner(prompts, ablation_from({"name": ablation}), GRAPH, 0)))[0]


def scores(engine: Engine, objective: Objective, runner: InterventionRunner) -> np.ndarray:
    on = np.arange(len(runner.prompts))
    return attribute(engine, runner, objective, on, np.random.default_rng(0).permutation(on) % FOLDS)


def transformer_lens(engine: Engine, item: TokenizedPrompt) -> tuple[float, np.ndarray]:
    """Its seconds, and its scores in our order."""
    from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

    def ld(logits: torch.Tensor) -> torch.Tensor:
        return logits[0, -1, item.answers[0][0]] - logits[0, -1, item.wrongs[0][0]]

    # It takes the gradient in its second run, and the change towards its first. So its scores are minus ours.
    first, second = (torch.tensor([each], device=engine.model.device) for each in (item.counterfactual, item.tokens))
    config = EdgeAttributionConfig(granularity="edge")
    seconds, result = timed(lambda: attribution_patch(engine.model.bridge, first, second, ld, config))
    index = {name: i for i, name in enumerate(GRAPH.names)}
    summed = np.zeros(len(GRAPH))
    for (source, destination), score in result.edge_scores.items():
        summed[index[f"{_name(source)}->{_name(destination)}"]] -= score
    return seconds, summed


def _name(node: Any) -> str:
    """Return our name for one of TransformerLens's nodes."""
    head = f"L{node.layer}H{node.head}"
    mlp = f"M{node.layer}"
    names = {"embed": "input", "logits": "logits", "attn_head_out": head, "mlp_out": mlp, "mlp_in": mlp}
    return names.get(node.kind, f"{head}.{node.kind[0]}")


def row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.discovery", description=__doc__)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()

    info = read_model_info("openai-community/gpt2")
    device = choose_device(given.device)
    engine = Engine(load_model(info, "float32", device), "fast")
    prompts = catalogue.task("ioi").draw(info.tokenizer, given.prompts, seed=0)
    # So that the check of the fast gradients isn't timed.
    attribute(engine, engine.runner(prompts, ablation_from({"name": "zero"}), GRAPH, 0), Objective(), np.arange(1))
    row(["Method", "Ablation", "Scores, ms", "Full run, ms", "In full runs"])
    print("|---" * 5 + "|")
    seconds = {}
    for method, ablation in (("eap_ig", "mean"), ("eap_ig", "counterfactual"), ("eap", "counterfactual")):
        full_run = partial(cold, engine, prompts, ablation, lambda runner: runner.run([FULL]))
        full_run()  # so that no first call is timed
        ours = []
        fulls = []
        for _ in range(given.rounds):
            before = full_run()
            ours.append(cold(engine, prompts, ablation, partial(scores, engine, METHODS[method])))
            fulls.append((before + full_run()) / 2)
        seconds[method] = [each / len(prompts) for each in ours]
        times = [f"{1000 * statistics.median(each) / len(prompts):.1f}" for each in (ours, fulls)]
        row([f"`{method}`", f"`{ablation}`", *times, median_with_range(np.divide(ours, fulls))])

    runner = engine.runner(prompts, ablation_from({"name": "counterfactual"}), GRAPH, 0)
    sample = prompts.stratified(given.rounds, seed=0)
    theirs = []
    gaps = []
    for i, ours in zip(sample, attribute(engine, runner, METHODS["eap"], sample), strict=True):
        taken, values = transformer_lens(engine, prompts.items[i])
        theirs.append(taken)
        gaps.append(np.abs(values - ours).max() / np.abs(ours).max())
    if max(gaps) > AGREEMENT:
        raise SystemExit(f"The two sides' scores differ by {max(gaps):.2g} of the largest.")
    print(
        f"\nTransformerLens's attribution_patch takes {1000 * statistics.median(theirs):,.0f} ms a prompt, on "
        f"{len(sample)} of them: {median_with_range(np.divide(theirs, seconds['eap']))} the time of `eap`. "
        f"The scores differ by {max(gaps):.0e} of the largest."
    )
    print(f"{describe(device)}. {len(prompts)} IOI prompts in {FOLDS} folds; medians of {given.rounds} rounds.")


if __name__ == "__main__":
    main()
