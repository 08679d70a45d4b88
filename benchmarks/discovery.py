"""Times the scores of all of GPT-2 small's edges and neurons: against the fast engine's full run, and TransformerLens.

Each timing starts with an empty cache, so it holds the full run and the reference runs that the scores need.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from benchmarks.machine import describe, median_with_range, peak_host_mb, timed
from circuiteval import catalogue
from circuiteval.circuits import EdgeGraph, Graph, graph_of
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.attribution.fast_base import Places
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import FULL, Objective
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts import MIN_GROUP, PromptSet, TokenizedPrompt
from circuiteval.protocols.discovery.discover.candidates import candidates_of

GRAPH = EdgeGraph("edges", 12, 12)
FOLDS = 20
PARTS = ("edges", "neurons", "memory")
AGREEMENT = 1e-3  # of the largest score
METHODS = {"eap_ig": Objective(steps=5), "eap": Objective(), "relp": Objective(relp=True)}
CASES = (  # a universe, a method, an ablation, and whether it scores by position
    ("edges", "eap_ig", "mean", False),
    ("edges", "eap_ig", "mean", True),
    ("edges", "eap_ig", "counterfactual", False),
    ("edges", "eap", "counterfactual", False),
    ("neurons", "relp", "mean", False),
    ("neurons", "relp", "mean", True),
    ("neurons", "relp", "counterfactual", False),
)


def cold(
    engine: Engine, prompts: PromptSet, ablation: str, graph: Graph, work: Callable[[InterventionRunner], object]
) -> float:
    engine.cache.clear()
    return timed(lambda: work(engine.runner(prompts, ablation_from({"name": ablation}), graph, 0)))[0]


def scores(engine: Engine, objective: Objective, places: Places, runner: InterventionRunner) -> np.ndarray:
    on = np.arange(len(runner.prompts))
    return attribute(engine, runner, objective, on, np.random.default_rng(0).permutation(on) % FOLDS, places)


def set_up(n: int, device: str) -> tuple[Engine, PromptSet]:
    info = read_model_info("openai-community/gpt2")
    engine = Engine(load_model(info, "float32", choose_device(device)), "fast")
    return engine, catalogue.task("ioi").draw(info.tokenizer, n, seed=0)


def peak_megabytes(n: int, device: str) -> float:
    """Score all neurons on so many prompts, and return the most memory that this process has held on the device."""
    engine, prompts = set_up(n, device)
    cold(engine, prompts, "mean", graph_of("neurons", engine.model.info), partial(scores, engine, METHODS["relp"], ()))
    if engine.model.device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return peak_host_mb()


def compare_memory(n: int, device: str) -> None:
    with get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        few, many = (fresh.apply(peak_megabytes, (size, device)) for size in (n, 10 * n))
    print(f"`relp` on all neurons peaks at {few:,.0f} MB on {n:,} prompts, and {many / few:.2f}× that on {10 * n:,}.")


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


def compare_with_full_runs(engine: Engine, prompts: PromptSet, universes: Sequence[str], rounds: int) -> None:
    row(["Scores of", "Method", "Ablation", "Positions", "Scores, ms", "Full run, ms", "In full runs"])
    print("|---" * 7 + "|")
    for universe, method, ablation, by_position in (case for case in CASES if case[0] in universes):
        graph = graph_of(universe, engine.model.info)
        places = candidates_of(graph, prompts, by_position).places
        work = partial(scores, engine, METHODS[method], places)
        full_run = partial(cold, engine, prompts, ablation, graph, lambda runner: runner.run([FULL]))
        # So that neither a first call nor the check of the fast gradients is timed.
        cold(engine, prompts.only(range(MIN_GROUP)), ablation, graph, work)
        full_run()
        ours = []
        fulls = []
        for _ in range(rounds):
            before = full_run()
            ours.append(cold(engine, prompts, ablation, graph, work))
            fulls.append((before + full_run()) / 2)
        times = [f"{1000 * statistics.median(each) / len(prompts):.1f}" for each in (ours, fulls)]
        ratio = median_with_range(np.divide(ours, fulls))
        row([universe, f"`{method}`", f"`{ablation}`", str(len(places) or "all"), *times, ratio])


def compare_with_transformer_lens(engine: Engine, prompts: PromptSet, rounds: int) -> None:
    work = partial(scores, engine, METHODS["eap"], ())
    seconds = [cold(engine, prompts, "counterfactual", GRAPH, work) / len(prompts) for _ in range(rounds)]
    runner = engine.runner(prompts, ablation_from({"name": "counterfactual"}), GRAPH, 0)
    sample = prompts.stratified(rounds, seed=0)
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
        f"{len(sample)} of them: {median_with_range(np.divide(theirs, seconds))} the time of `eap`. "
        f"The scores differ by {max(gaps):.0e} of the largest."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.discovery", description=__doc__)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()

    if "memory" in given.only:  # first, since a child inherits its parent's peak
        compare_memory(given.prompts, given.device)
    if set(given.only) == {"memory"}:
        return
    engine, prompts = set_up(given.prompts, given.device)
    compare_with_full_runs(engine, prompts, given.only, given.rounds)
    if "edges" in given.only:
        compare_with_transformer_lens(engine, prompts, given.rounds)
    sizes = f"{len(prompts)} IOI prompts in {FOLDS} folds; medians of {given.rounds} rounds"
    print(f"{describe(engine.model.device)}. {sizes}.")


if __name__ == "__main__":
    main()
