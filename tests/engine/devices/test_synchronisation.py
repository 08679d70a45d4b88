"""The host waits for a GPU a fixed number of times for each batch, whatever its layers and interventions."""

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.intervention import Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.masks.gradient import GatedRuns
from circuiteval.engine.network import Block
from circuiteval.prompts import END
from tests import tiny
from tests.engine.helpers import continued_set, engine_for, runner_of
from tests.stand_in_gpu import GPU, posing_gpu

pytestmark = pytest.mark.slow

UNIVERSES = ["heads_and_mlps", "heads_and_neurons", "edges"]
PROMPTS = np.arange(5)


def interventions(engine, runner, size):
    """Run so many sets in every way, half of them with positions."""
    graph = runner.graph
    rng = np.random.default_rng(0)
    drawn = [np.flatnonzero(rng.random(len(graph)) < 0.7).tolist() for _ in range(size)]
    sets = [graph.select(each, dict.fromkeys(each[::3], (END,)) if i % 2 else {}) for i, each in enumerate(drawn)]
    runs = [Intervention(kind, each) for each in sets for kind in RunKind]
    runner.run(runs)
    runner.run(runs, ReadoutLevel.VOCAB | ReadoutLevel.LOGITS)
    runner.run([each for each in runs if each.kind is not RunKind.RESTORED], ReadoutLevel.TOKENS)


def attributions(engine, runner, size):
    """Take EAP-IG with so many steps, and RelP."""
    for objective in (Objective(steps=size), Objective(relp=True)):
        attribute(engine, runner, objective, PROMPTS, places=[(END,), ("X",)])


def training_step(engine, runner, size):
    """Take the gradient in the gates."""
    GatedRuns(engine, runner, (), lambda run, full: run["kl"]).gradient(PROMPTS, np.full(len(runner.graph), 0.5))


def waits(executor, layers, size, universes=UNIVERSES):
    """Count the waits of each kind of work on one batch."""
    counts = {}
    with posing_gpu() as gpu:
        engine = engine_for(tiny.hf_model("llama", num_hidden_layers=layers).to(GPU), executor, batch_size=1024)
        for universe in universes:
            runner = runner_of(engine, continued_set(n=len(PROMPTS)), "mean", graph_of(universe, engine.model.info))
            for work in (interventions, attributions, training_step):
                gpu.counts.clear()
                work(engine, runner, size)
                counts[universe, work.__name__] = gpu.counts["sync"]
    assert all(counts.values())  # each reads its result
    return counts


def test_the_fast_engines_waits_dont_grow_with_the_layers_or_the_runs():
    assert waits("fast", layers=3, size=4) == waits("fast", layers=2, size=2)


def test_the_plain_engines_waits_dont_grow_with_the_layers():
    # They do grow with the runs, since transformers waits once in each forward pass.
    assert waits("hooks", layers=3, size=2) == waits("hooks", layers=2, size=2)


@pytest.mark.parametrize(("owner", "name", "layers", "size"), [(Block, "mlp", 3, 2), (PromptBatch, "placement", 2, 4)])
def test_a_wait_for_each_layer_or_run_is_counted(monkeypatch, owner, name, layers, size):
    usual = getattr(owner, name)

    def waiting(*args, **kwargs):
        torch.zeros(1, device=GPU).item()
        return usual(*args, **kwargs)

    monkeypatch.setattr(owner, name, waiting)
    work = ("heads", "interventions")
    assert waits("fast", layers, size, ["heads"])[work] > waits("fast", 2, 2, ["heads"])[work]
