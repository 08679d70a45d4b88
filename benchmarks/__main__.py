"""Times the fast engine beside its peers, on GPT-2 small with 200 IOI prompts and mean ablation.

Every side runs the same interventions in turn, round after round, and must give the same LDs.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.machine import describe, median_with_range, mm_rates, timed
from benchmarks.peers import Nnsight, OneAtATime, Peer
from circuiteval import catalogue
from circuiteval.circuits import Graph, NodeGraph, graph_of
from circuiteval.engine import affine
from circuiteval.engine.ablations.methods import MeanAblation
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import Intervention, Objective, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts.prompt_set import PromptSet

MODEL = "openai-community/gpt2"
IOI = NodeGraph("heads", 12, 12).named({str(node): at for node, at in catalogue.circuit("ioi").members})
MEAN = MeanAblation(name="mean")
AGREEMENT = 2e-3
LOOP_PROMPTS = 12


@dataclass
class Work:
    name: str
    interventions: list[Intervention]
    on: np.ndarray
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # per intervention and prompt
    difference: float = 0.0

    @property
    def graph(self) -> Graph:
        return self.interventions[0].selection.graph

    def median(self, side: str) -> float:
        return statistics.median(self.seconds[side])

    def ratio(self, side: str, ours: str = "fast") -> str:
        return median_with_range(np.divide(self.seconds[side], self.seconds[ours]), digits=2)


def neuron_circuits(engine: Engine, prompts: PromptSet, count: int) -> list[Intervention]:
    """Sets of 100 among the 300 strongest neurons. Any 100 would move LD too little to compare the sides' numbers."""
    graph = graph_of("neurons", engine.model.info)
    on = prompts.stratified(16, seed=0)
    (scores,) = attribute(engine, engine.runner(prompts, MEAN, graph, 0), Objective(), on, 0 * on)
    strongest = np.argsort(-np.abs(scores))[:300]
    rng = np.random.default_rng(0)
    return [
        Intervention(RunKind.CIRCUIT, graph.select(rng.choice(strongest, 100, replace=False))) for _ in range(count)
    ]


def workloads(engine: Engine, prompts: PromptSet) -> list[Work]:
    every = np.arange(len(prompts))

    def sets(kind: RunKind, count: int, positions: bool) -> list[Intervention]:
        drawn = (IOI if positions else IOI.everywhere()).random_like(count, 0, "uniform")
        return [Intervention(kind, sites) for sites in drawn]

    heads = [Intervention(RunKind.KNOCKOUT, IOI.graph.select([i])) for i in range(len(IOI.graph))]
    return [
        Work("Restored, 128 sets of 26 heads", sets(RunKind.RESTORED, 128, positions=False), every),
        Work("Circuit-only, 20 sets at IOI's positions", sets(RunKind.CIRCUIT, 20, positions=True), every),
        Work("Circuit-only, 20 sets at all positions", sets(RunKind.CIRCUIT, 20, positions=False), every),
        Work("Knockout of each of 144 heads, 64 prompts", heads, prompts.stratified(64, seed=0)),
        Work("Circuit-only, 20 sets of 100 neurons", neuron_circuits(engine, prompts, 20), every),
    ]


def warmed(engine: Engine, prompts: PromptSet, graph: Graph, on: np.ndarray, hooks: bool = False) -> InterventionRunner:
    """A runner with the full and the reference runs in the cache."""
    runner = engine.runner(prompts, MEAN, graph, 0, engine.hooks if hooks else None)
    for part in engine.batcher.split(runner.sizes[on].tolist()):
        runner.replacements(on[part])
        (engine.hooks.outputs if hooks else runner.executor.full)(runner.batch(on[part]).sequences, graph.sites)
    return runner


def lds(runner: InterventionRunner, interventions: Sequence[Intervention], on: np.ndarray) -> np.ndarray:
    return np.stack([read["ld"] for read in runner.run(interventions, on=on)])


def one_round(engine: Engine, prompts: PromptSet, peers: Sequence[Peer], work: Work, picked: list[int]) -> float:
    """The others run half of their sample before `fast` and half after. Returns the full and reference runs' time."""
    engine.cache.clear()
    setup, runner = timed(lambda: warmed(engine, prompts, work.graph, work.on))
    every = np.arange(len(work.on))
    sides: dict[str, tuple[Callable[[Sequence[Intervention]], np.ndarray], np.ndarray]] = {}
    for peer in peers:
        fewer = every[:: len(every) // LOOP_PROMPTS] if isinstance(peer, OneAtATime) else every
        sides[peer.name] = partial(peer.run, peer.prepare(runner, work.on[fewer])), fewer
    if work.interventions[0].kind is RunKind.RESTORED:
        sides["hooks"] = partial(lds, warmed(engine, prompts, work.graph, work.on, hooks=True), on=work.on), every

    def others(some: list[int]) -> dict[str, tuple[float, np.ndarray]]:
        return {name: timed(partial(run, [work.interventions[i] for i in some])) for name, (run, _) in sides.items()}

    before = others(picked[::2])
    seconds, ours = timed(lambda: lds(runner, work.interventions, work.on))
    after = others(picked[1::2])
    work.seconds["fast"].append(seconds / ours.size)
    work.seconds["cold"].append((setup + seconds) / ours.size)
    for name, (_, fewer) in sides.items():
        theirs = np.concatenate([before[name][1], after[name][1]])
        work.seconds[name].append((before[name][0] + after[name][0]) / theirs.size)
        expected = ours[picked[::2] + picked[1::2]][:, fewer]
        work.difference = max(work.difference, float(np.abs(theirs - expected).max()))
    if work.difference > AGREEMENT:
        raise SystemExit(f"{work.name}: the sides' LDs differ by {work.difference:.2g}.")
    return setup


def operations(engine: Engine, prompts: PromptSet, work: Work) -> float:
    """The matrix products' floating-point operations that `fast` really does, per intervention and prompt."""
    on = work.on[:: len(work.on) // LOOP_PROMPTS]
    runner = warmed(engine, prompts, work.graph, on)
    formulas = {}
    if affine.USE_ONEDNN:
        formulas[torch.ops.mkldnn._linear_pointwise] = lambda x, weight, *_, **__: 2 * x.numel() * weight[0]
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        size = lds(runner, work.interventions, on).size
    return counter.get_total_flops() / size


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sample", type=int, default=1, help="interventions that a peer runs before fast, and after")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", default="", help="only the work whose name holds this")
    given = parser.parse_args()

    info = read_model_info(MODEL)
    device = choose_device(given.device)
    engine = Engine(load_model(info, "float32", device), "fast", cache_mb=4096)
    prompts = catalogue.task("ioi").draw(info.tokenizer, 200, seed=0)
    peers = [Nnsight(MODEL, device), OneAtATime(engine.model.bridge)]
    works = [work for work in workloads(engine, prompts) if given.only in work.name]
    runner = engine.runner(prompts, MEAN, works[0].graph, 0)
    for peer in peers:
        peer.run(peer.prepare(runner, np.arange(4)), works[0].interventions[:1])

    peaks = []
    setups = []
    for turn in range(given.rounds):
        for work in works:
            peaks += [mm_rates(device)] if work.interventions[0].kind is RunKind.RESTORED else []
            # The middles of equal stretches, so that the sample covers the layers evenly.
            count = 2 * given.rounds * given.sample
            spread = ((np.arange(count) + 0.5) * len(work.interventions) / count).astype(int)
            setup = one_round(engine, prompts, peers, work, spread[turn :: given.rounds].tolist())
            setups += [setup] * (len(work.on) == len(prompts))
            peaks += [mm_rates(device)] if work.interventions[0].kind is RunKind.RESTORED else []
            print(f"Round {turn + 1}. {work.name}: {work.ratio('nnsight')}", file=sys.stderr)

    restored = works[0]
    lines = [
        "| Work | fast, ms | nnsight, ms | loop, ms | Against nnsight | Cold | Against the loop | LD differs by |",
        "|---" * 8 + "|",
        *(
            f"| {w.name} | "
            + " | ".join(f"{1000 * w.median(side):.2f}" for side in ("fast", "nnsight", "loop"))
            + f" | {w.ratio('nnsight')} | {w.ratio('nnsight', 'cold')} | {w.ratio('loop')} | {w.difference:.0e} |"
            for w in works
        ),
    ]
    print("\n".join(lines))
    print(f"\n{describe(device)}. Times are per intervention and prompt; medians of {given.rounds} rounds.")
    print(f"In each round the peers ran {2 * given.sample} interventions; the loop on about {LOOP_PROMPTS} prompts.")
    if setups:
        print(f"The full and reference runs took {statistics.median(setups):.1f} s. Cold charges them to fast alone.")
    if "hooks" in restored.seconds:
        rate = operations(engine, prompts, restored) / restored.median("fast")
        print(f"Restored: {restored.ratio('hooks')} our hooks executor.")
        sustained, burst = zip(*peaks, strict=True)
        for name, peak in (("sustained peak", statistics.median(sustained)), ("best single product", max(burst))):
            print(f"Restored: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of torch.mm's {name} ({peak / 1e9:.0f}).")


if __name__ == "__main__":
    main()
