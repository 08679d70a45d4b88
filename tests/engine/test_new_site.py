"""A new kind of site, a layer's whole attention, is declared here and nowhere else."""

from functools import cache

import numpy as np
import pytest

from circuiteval import InputError, evaluate
from circuiteval.circuits import graph_of
from circuiteval.circuits.sites import UNIVERSES, SiteKind, Universe
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.intervention import EMPTY, Objective
from circuiteval.models import hook_names
from tests import tiny
from tests.command_line import rows_of
from tests.engine.helpers import engine_for, prompt_set, runner_of

ATTENTION = SiteKind("attention layer", hook_names.ATTN_OUT, "ATTN{layer}")


@pytest.fixture(autouse=True)
def attention(monkeypatch):
    monkeypatch.setitem(UNIVERSES, "attention", Universe((ATTENTION,), "all MLPs still run"))


@cache
def engine():
    return engine_for(tiny.hf_model("gpt2"))


def faith(circuit, engine):
    given = tiny.hf_model("gpt2"), circuit, rows_of(tiny.solved_prompts(n=8)), "faith", "mean"
    return evaluate(*given, tokenizer=tiny.hf_tokenizer(), settings={"engine": engine, "baseline.sets": 2})


@pytest.mark.slow
def test_faith_runs_on_the_plain_path_and_equals_that_of_the_layers_heads():
    result = faith(["ATTN1"], "auto")
    assert (result.status, result.universe, result.setup.engine.name) == ("ok", "attention", "hooks")
    assert "fast can't ablate the universe attention" in result.setup.engine.note
    by_heads = faith([f"L1H{head}" for head in range(tiny.HEADS)], "auto")
    ours, theirs = (each.tables["faith.prompts"].filter(regex="ld_[^r]") for each in (result, by_heads))
    assert np.abs(ours["ld_circuit"] - ours["ld_empty"]).max() > 0.1
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_fast_refuses_it():
    with pytest.raises(InputError, match="engine=fast can't run this circuit"):
        faith(["ATTN1"], "fast")


@pytest.mark.parametrize("steps", [None, 2])
def test_the_attributions_of_a_layers_heads_add_up_to_its_own(steps):
    def by_layer(universe):
        runner = runner_of(engine(), prompt_set(n=6), "mean", graph_of(universe, engine().model.info))
        return attribute(engine(), runner, Objective(steps=steps), np.arange(6)).reshape(6, tiny.LAYERS, -1).sum(-1)

    np.testing.assert_allclose(by_layer("attention"), by_layer("heads"), atol=1e-4)


def test_optimal_ablation_fits_its_constants():
    prompts = prompt_set(n=6)
    ablation = OptimalAblation(name="optimal", steps=4, learning_rate=0.01, batch=6, prompts=None)
    fitter = engine().fitter(prompts, ablation, graph_of("attention", engine().model.info), 0)
    start, _, end = engine().fitted_runner(prompts, fitter).progress_of(EMPTY, np.arange(6))
    assert end.mean() < start.mean()


@pytest.mark.parametrize("point", ["hook_nowhere", hook_names.SCORES])
def test_a_site_whose_hook_gives_no_units_by_position_is_refused(monkeypatch, point):
    monkeypatch.setitem(UNIVERSES, "odd", Universe((ATTENTION._replace(point=point),), ""))
    with pytest.raises(InputError, match=f"{point} of .* can't be ablated"):
        runner_of(engine(), prompt_set(), "zero", graph_of("odd", engine().model.info))
