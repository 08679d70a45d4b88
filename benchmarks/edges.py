"""Times edge circuits beside auto-circuit: GPT-2 small, 32 IOI prompts of one length, counterfactual ablation.

The two sides take turns on the same circuits, round after round, and must give the same LDs.
"""

import argparse
import bisect
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.machine import describe, median_with_range, timed
from benchmarks.peers import plain_pass
from circuiteval import catalogue
from circuiteval.circuits import EdgeGraph, Ranking, Selection, choose, place
from circuiteval.circuits.readers.files import read_circuit
from circuiteval.engine.ablations.methods import CounterfactualAblation
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import Intervention, Objective, RunKind
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts import PromptSet

GRAPH = EdgeGraph("edges", 12, 12)
ABLATION = CounterfactualAblation(name="counterfactual")
PROMPTS = 32
LENGTH = 15
RANDOM_CIRCUITS = 20
AGREEMENT = 2e-3
# For the peer alone. With glibc's defaults it can spend most of its time having its large tensors mapped afresh.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


@dataclass
class Work:
    intervention: Intervention
    rounds: list[dict[str, float]] = field(default_factory=list)

    def median(self, key: str) -> float:
        return statistics.median(each[key] for each in self.rounds)

    def ratio(self, theirs: str, ours: str) -> str:
        return median_with_range(each[theirs] / each[ours] for each in self.rounds)


def best(ranking: Ranking, size: int) -> Selection:
    """The fewest of the strongest edges that leave `size` after pruning."""
    order = ranking.best_first(absolute=True)
    top = bisect.bisect_left(range(len(order)), size, key=lambda top: len(GRAPH.select(order[:top]).pruned()))
    return GRAPH.select(order[:top]).pruned()


def ask(peer: subprocess.Popen[str], prompts: PromptSet, intervention: Intervention) -> dict[str, Any]:
    request = {
        "clean": [item.tokens for item in prompts.items],
        "corrupt": [item.counterfactual for item in prompts.items],
        "answers": [item.answers[0] + item.wrongs[0] for item in prompts.items],
        "edges": list(intervention.selection.members),
        "knockout": intervention.kind is RunKind.KNOCKOUT,
    }
    print(json.dumps(request), file=peer.stdin, flush=True)
    if not (answer := peer.stdout.readline()):
        raise SystemExit("auto-circuit stopped. Its error is above.")
    return json.loads(answer)


def one_round(engine: Engine, peer: subprocess.Popen[str], prompts: PromptSet, work: Work) -> None:
    def ours() -> np.ndarray:
        # A new runner each time, since one remembers its readouts.
        return engine.runner(prompts, ABLATION, GRAPH, 0).run([work.intervention])[0]["ld"]

    theirs = ask(peer, prompts, work.intervention)
    engine.cache.clear()
    cold, _ = timed(ours)
    seconds, lds = timed(ours)
    difference = float(np.abs(lds - theirs["ld"]).max())
    if difference > AGREEMENT:
        raise SystemExit(f"The two sides' LDs differ by {difference:.2g}.")
    their_cold = theirs["seconds"] + theirs["reference"]
    times = {"fast": seconds, "cold": cold, "peer": theirs["seconds"], "peer cold": their_cold}
    work.rounds.append({**times, "difference": difference})


def random_circuits(engine: Engine, prompts: PromptSet, circuit: Selection, rounds: int) -> str:
    """Say how fast a circuit's layer-matched random circuits run, beside plain passes before and after them."""
    plain = plain_pass([item.tokens for item in prompts.items], engine.model.device)
    runs = [Intervention(RunKind.CIRCUIT, each) for each in circuit.random_like(RANDOM_CIRCUITS, 0, "layer")]
    ratios = []
    for _ in range(rounds):
        before = plain()
        seconds, _ = timed(partial(engine.runner(prompts, ABLATION, GRAPH, 0).run, runs))
        ratios.append((before + plain()) / 2 / (seconds / len(runs)))
    return f"Random circuits of {len(circuit):,} edges run {median_with_range(ratios, 2)} as fast as a plain pass."


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edges", description=__doc__)
    parser.add_argument("peer", help="the Python of an environment that has auto-circuit")
    parser.add_argument(
        "--graph", type=Path, help="a scored graph of GPT-2; by default, our attributions rank the edges"
    )
    parser.add_argument("--counterfactual", default="fresh_names")
    parser.add_argument("--sizes", type=int, nargs="+", default=[150, 750, 3200])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()

    info = read_model_info("openai-community/gpt2")
    device = choose_device(given.device)
    engine = Engine(load_model(info, "float32", device), "fast")
    drawn = catalogue.task("ioi").with_counterfactual(given.counterfactual).draw(info.tokenizer, 400, seed=0)
    alike = PromptSet(item for item in drawn.items if len(item.tokens) == LENGTH)
    prompts = alike.only(alike.stratified(PROMPTS, seed=0))
    if given.graph:
        ranking = place(choose(read_circuit(given.graph), level="edges"), info).ranking
    else:
        runner = engine.runner(prompts, ABLATION, GRAPH, 0)
        ranking = Ranking(attribute(engine, runner, Objective(), np.arange(len(prompts))).mean(axis=0))
    circuits = list(map(partial(best, ranking), given.sizes))
    works = [Work(Intervention(kind, each)) for kind in (RunKind.CIRCUIT, RunKind.KNOCKOUT) for each in circuits]

    command = [given.peer, str(Path(__file__).with_name("auto_circuit_peer.py")), str(device)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | KEEP_MEMORY
    ) as peer:
        one_round(engine, peer, prompts, Work(works[0].intervention))  # so that neither side's first call is timed
        for turn in range(given.rounds):
            for work in works:
                one_round(engine, peer, prompts, work)
            print(f"Round {turn + 1} of {given.rounds}", file=sys.stderr)

    print("| Run | Edges | fast, ms | auto-circuit, ms | Against auto-circuit | Cold | LD differs by |")
    print("|---" * 7 + "|")
    for work in works:
        cells = [work.intervention.kind.value, f"{len(work.intervention.selection):,}"]
        cells += [f"{1000 * work.median(side) / len(prompts):.1f}" for side in ("fast", "peer")]
        cells += [work.ratio("peer", "fast"), work.ratio("peer cold", "cold")]
        print("|", " | ".join([*cells, f"{max(each['difference'] for each in work.rounds):.0e}"]), "|")
    print("", *(random_circuits(engine, prompts, each, given.rounds) for each in circuits), sep="\n")
    templates = len({item.prompt.template for item in prompts.items})
    print(f"\n{describe(device)}. {len(prompts)} prompts of {LENGTH} tokens, from {templates} templates.")
    print(f"Times are per prompt; medians of {given.rounds} rounds. Cold has each side's counterfactual run too.")


if __name__ == "__main__":
    main()
