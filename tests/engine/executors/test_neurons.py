"""The fast executor on neurons, against the plain one and against whole MLPs."""

import numpy as np
import pytest
import torch

from circuiteval.circuits import HEADS, NEURONS, graph_of
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, RunKind
from circuiteval.engine.network import Block
from tests.engine.edge_helpers import FAMILIES, engine
from tests.engine.executors.agreeing import PLACES, assert_fast_equals_plain, cases
from tests.engine.helpers import DEVICES, continued_set, model_of, prompt_set, runner_of

both_universes = pytest.mark.parametrize("universe", ["neurons", "heads_and_neurons"])


def selections(graph, rng):
    """Return few neurons of one late layer, many at positions, and nearly all."""
    heads = graph.nodes.of_kind(HEADS).ravel() if HEADS in graph.kinds else np.array([], dtype=int)
    neurons = graph.nodes.of_kind(NEURONS)
    few = graph.select([*rng.choice(neurons[1], 5), *heads[-2:]])
    members = [*rng.choice(neurons.ravel(), 60).tolist(), *heads[rng.random(len(heads)) < 0.5].tolist()]
    return [few, graph.select(members, {i: PLACES[rng.integers(len(PLACES))] for i in members}), few.complement()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@both_universes
def test_fast_equals_plain(family, universe, device):
    built = engine(family, device)
    graph = graph_of(universe, built.model.info)
    for rng, prompts, method, readout in cases(family):
        assert_fast_equals_plain(built, prompts, method, selections(graph, rng), readout)


@pytest.mark.parametrize("family", FAMILIES)
def test_all_of_an_mlps_neurons_equal_the_mlp(family):
    built = engine(family)
    # Gemma norms an MLP's output, and the mean of a norm isn't the norm of a mean.
    method = "counterfactual" if built.network.norms_attention else "mean"
    prompts = continued_set(n=6)
    others = {"L0H1": (), "L2H0": ("END",)}

    def lds(universe, members, executor=None):
        graph = graph_of(universe, built.model.info)
        runs = [Intervention(kind, graph.named(members | others)) for kind in RunKind]
        return [run["ld"] for run in runner_of(built, prompts, method, graph, 0, executor).run(runs)]

    want = lds("heads_and_mlps", {"M0": (), "M1": ("X", "END")}, built.hooks)
    units = range(built.model.info.d_mlp)
    neurons = {f"M0N{unit}": () for unit in units} | {f"M1N{unit}": ("X", "END") for unit in units}
    for executor in (None, built.hooks):
        np.testing.assert_allclose(lds("heads_and_neurons", neurons, executor), want, atol=1e-4)


@both_universes
def test_fitted_constants_give_what_they_give_through_hooks(universe):
    built = engine("gemma2")
    graph = graph_of(universe, built.model.info)
    prompts = continued_set(n=6)
    ablation = OptimalAblation(name="optimal", steps=1, learning_rate=0.1, batch=6, prompts=None)
    fitter = built.fitter(prompts, ablation, graph, 0)
    some = selections(graph, np.random.default_rng(0))[1]
    fast, plain = (built.fitted_runner(prompts, fitter) for _ in range(2))
    plain.executor = built.hooks
    runs = [Intervention(kind, some) for kind in RunKind]
    assert fast.executor.name == "fast"
    np.testing.assert_allclose(*([run["ld"] for run in each.run(runs)] for each in (fast, plain)), atol=1e-4)


@both_universes
@pytest.mark.parametrize("kind", [RunKind.CIRCUIT, RunKind.RESTORED])
def test_a_circuit_computes_its_own_neurons_and_no_others(monkeypatch, universe, kind):
    built = engine("llama")
    graph = graph_of(universe, built.model.info)
    runner = runner_of(built, prompt_set(), "counterfactual", graph)
    runner.run([FULL, EMPTY])
    widths = []
    neurons = Block.neurons
    monkeypatch.setattr(Block, "neurons", lambda *given: widths.append((out := neurons(*given)).shape[1]) or out)
    runner.run([Intervention(kind, graph.named(dict.fromkeys(["M0N3", "M0N9", "M2N1"], ())))])
    assert widths == [2, 1]


@torch.no_grad()
def test_the_full_run_that_others_start_from_keeps_no_neurons():
    built = engine("gpt2")
    graph = graph_of("heads_and_neurons", built.model.info)
    full = built.choice(graph).executor.full(built.check_sequences, graph.sites)
    assert {site.kind for site in full.outputs.values} == {HEADS}


def test_many_neurons_get_smaller_batches_in_the_reference_runs_too(monkeypatch):
    built = Engine(model_of("gpt2"), "fast")
    graph = graph_of("neurons", built.model.info)
    fast = built.choice(graph).executor
    runs = [Intervention(RunKind.CIRCUIT, graph.select(range(0, len(graph), 3)))]
    (want,) = runner_of(built, prompt_set(), "mean", graph).run(runs)
    built.cache.clear()
    sizes = []
    outputs = fast.outputs
    monkeypatch.setattr(built.budget, "batch_bytes", 300_000)
    monkeypatch.setattr(fast, "outputs", lambda texts, *rest: sizes.append(len(texts)) or outputs(texts, *rest))
    (got,) = runner_of(built, prompt_set(), "mean", graph).run(runs)
    assert sizes == [8, 8, 8]
    np.testing.assert_allclose(got["ld"], want["ld"], atol=1e-5)
