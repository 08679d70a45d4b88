"""A new kind of site, an MLP's neurons, is declared here and nowhere else."""

from functools import cache

import numpy as np
import pytest
import torch

from circuiteval import InputError, evaluate
from circuiteval.circuits import graph_of
from circuiteval.circuits.sites import UNIVERSES, SiteKind, Universe
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.intervention import EMPTY, Intervention, Objective, RunKind
from circuiteval.models import hook_names
from tests import tiny
from tests.command_line import rows_of
from tests.engine.helpers import UNFITTED, engine_for, prompt_set, runner_of, tokenizer

NEURONS = SiteKind("neuron", hook_names.MLP_MATRIX_IN, "M{layer}N{unit}", lambda shape: shape.d_mlp)
CIRCUIT = {0: range(0, 128, 2), 2: range(40)}
NAMES = [f"M{layer}N{unit}" for layer, units in CIRCUIT.items() for unit in units]


@pytest.fixture(autouse=True)
def neurons(monkeypatch):
    monkeypatch.setitem(UNIVERSES, "neurons", Universe((NEURONS,), "attention still runs"))


@cache
def engine():
    return engine_for(tiny.hf_model("gpt2"))


@torch.no_grad()
def lds_by_hand(prompts):
    """The full run, the circuit alone and its knockout, with each ablated neuron at its counterfactual mean."""
    model = tiny.hf_model("gpt2")
    means = {}

    def logits(texts, edit):
        hooks = [
            block.mlp.c_proj.register_forward_pre_hook(lambda module, inputs, layer=layer: edit(layer, inputs[0]))
            for layer, block in enumerate(model.transformer.h)
        ]
        last = model(torch.tensor([tokenizer().encode(text) for text in texts])).logits[:, -1]
        for hook in hooks:
            hook.remove()
        return last

    def ld(is_live):
        def ablate(layer, neurons):
            live = torch.tensor([is_live(unit in CIRCUIT.get(layer, ())) for unit in range(neurons.shape[-1])])
            return torch.where(live, neurons, means[layer])

        token = tokenizer().single_token
        rows = logits([prompt.text for prompt in prompts], ablate)
        return np.array([row[token(*p.answer)] - row[token(*p.wrong)] for row, p in zip(rows, prompts, strict=True)])

    logits([prompt.counterfactual for prompt in prompts], lambda layer, neurons: means.update({layer: neurons.mean(0)}))
    return ld(lambda member: True), ld(lambda member: member), ld(lambda member: not member)


def faith(prompts, engine):
    settings = {"engine": engine, "baseline.sets": 2}
    given = tiny.hf_model("gpt2"), NAMES, rows_of(prompts), "faith", "mean"
    return evaluate(*given, tokenizer=tiny.hf_tokenizer(), settings=settings)


@pytest.mark.slow
def test_faith_runs_on_the_plain_path_and_equals_hand_written_hooks():
    prompts = tiny.solved_prompts(n=8)
    full, circuit, knockout = lds_by_hand(prompts)
    assert min(np.abs(full - circuit).max(), np.abs(full - knockout).max(), np.abs(circuit - knockout).max()) > 0.1
    result = faith(prompts, "auto")
    assert (result.status, result.universe, result.setup.engine.name) == ("ok", "neurons", "hooks")
    assert "fast can't ablate the universe neurons" in result.setup.engine.note
    table = result.tables["faith.prompts"].sort_values("row")
    np.testing.assert_allclose(table[["ld_full", "ld_circuit", "ld_knockout"]].T, [full, circuit, knockout], atol=1e-4)
    assert result.metric("FAITH.faithfulness").value == pytest.approx(circuit.mean() / full.mean(), abs=1e-4)
    assert result.metric("FAITH.completeness").value == pytest.approx(1 - knockout.mean() / full.mean(), abs=1e-4)


def test_fast_refuses_it():
    with pytest.raises(InputError, match="engine=fast can't run this circuit"):
        faith(tiny.prompts(n=8), "fast")


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in UNFITTED if name != "zero"])
def test_ablating_all_of_an_mlps_neurons_is_ablating_the_mlp(method):
    # Zero is left out, since silent neurons still leave the MLP its bias.
    def knockout(universe, members):
        graph = graph_of(universe, engine().model.info)
        runner = runner_of(engine(), prompt_set(n=7, lengths=(4, 4, 6)), method, graph)
        return runner.run([Intervention(RunKind.KNOCKOUT, graph.named(dict.fromkeys(members, ("X", "END"))))])[0]["ld"]

    by_neurons = knockout("neurons", [f"M1N{unit}" for unit in range(128)])
    np.testing.assert_allclose(by_neurons, knockout("heads_and_mlps", ["M1"]), atol=1e-4)


@pytest.mark.parametrize("steps", [None, 2])
def test_the_attributions_of_an_mlps_neurons_add_up_to_the_mlps(steps):
    def by_layer(universe):
        runner = runner_of(engine(), prompt_set(n=6), "mean", graph_of(universe, engine().model.info))
        return attribute(engine(), runner, Objective(steps=steps), np.arange(6)).reshape(6, tiny.LAYERS, -1)

    np.testing.assert_allclose(by_layer("neurons").sum(-1), by_layer("heads_and_mlps")[..., -1], atol=1e-4)


def test_optimal_ablation_fits_its_constants():
    prompts = prompt_set(n=6)
    ablation = OptimalAblation(name="optimal", steps=4, learning_rate=0.01, batch=6, prompts=None)
    fitter = engine().fitter(prompts, ablation, graph_of("neurons", engine().model.info), 0)
    start, _, end = engine().fitted_runner(prompts, fitter).progress_of(EMPTY, np.arange(6))
    assert end.mean() < start.mean()


@pytest.mark.parametrize("point", ["hook_nowhere", hook_names.SCORES])
def test_a_site_whose_hook_gives_no_units_by_position_is_refused(monkeypatch, point):
    monkeypatch.setitem(UNIVERSES, "odd", Universe((NEURONS._replace(point=point),), ""))
    with pytest.raises(InputError, match=f"{point} of .* can't be ablated"):
        runner_of(engine(), prompt_set(), "zero", graph_of("odd", engine().model.info))
