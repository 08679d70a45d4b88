"""Relevance patching, neurons and positions: against what is known without them, and fast against plain."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import FULL, Intervention, Objective, RunKind
from circuiteval.models.info import read_model_info
from circuiteval.models.model import load_model
from circuiteval.prompts import END, other_than
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny
from tests.engine.attribution.test_gradients import assert_near
from tests.engine.edge_helpers import FAMILIES, engine, hf_model
from tests.engine.helpers import continued_set, engine_for, prompt_set, runner_of

GOLDEN = Path(__file__).parents[2] / "golden" / "units"
SCORES = json.loads((GOLDEN / "scores.json").read_text())
RELP = Objective(relp=True)
PLACES = [("X",), (END,), (other_than(["X", END]),), ("X", END)]  # X is the last token of some prompts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("universe", "objective", "method"),
    [
        ("neurons", RELP, "mean"),
        ("heads_and_neurons", Objective("kl", steps=2), "resample"),
        ("heads_and_mlps", Objective("logprob"), "counterfactual"),
        ("edges", RELP, "counterfactual"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.method,
)
@pytest.mark.parametrize("family", FAMILIES)
def test_fast_equals_plain_by_position_on_whole_answers(family, universe, objective, method):
    built = engine(family)
    graph = graph_of(universe, built.model.info)
    on = np.arange(6)
    fast, plain = (
        runner_of(built, continued_set(n=6, lengths=(4, 6)), method, graph, 0, each)
        for each in (None, built.plain_executor(graph))
    )
    assert fast.executor.name == "fast"
    assert_near(*(attribute(built, runner, objective, on, on % 2, PLACES) for runner in (fast, plain)), 3e-4)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_relevance_is_conserved_where_attention_is_fixed_and_nothing_has_a_bias(family):
    model = tiny.hf_model(family)
    for layer in model.model.layers:
        layer.self_attn.q_proj.weight.data.zero_()
    built = engine_for(model, "fast")
    graph = graph_of("edges", built.model.info)
    runner = runner_of(built, prompt_set(n=6), "zero", graph)
    relp, eap = (
        attribute(built, runner, each, np.arange(6))[:, graph.first_edge].sum(1) for each in (RELP, Objective())
    )
    ld = runner.run([FULL])[0]["ld"]
    assert_near(relp, ld)
    assert np.abs(eap - ld).max() > 0.5 * np.abs(ld).max()


@pytest.mark.slow
def test_a_score_at_a_position_is_the_effect_there_on_a_whole_answer_where_that_is_small():
    model = hf_model("llama")
    for layer in model.model.layers:
        layer.mlp.down_proj.weight.data *= 0.01
    built = engine_for(model, "fast")
    graph = graph_of("neurons", built.model.info)
    runner = runner_of(built, continued_set(n=6, lengths=(4, 6)), "counterfactual", graph)
    knockouts = [graph.select(range(48), dict.fromkeys(range(48), place)) for place in PLACES]
    full, *knocked = runner.run([FULL, *(Intervention(RunKind.KNOCKOUT, each) for each in knockouts)])
    scores = attribute(built, runner, Objective(), np.arange(6), places=PLACES).reshape(6, len(PLACES), -1)
    for position, each in enumerate(knocked):
        assert_near(scores[:, position, :48].sum(axis=1), full["ld"] - each["ld"], 0.05)


def test_the_rules_are_gone_afterwards():
    built = engine("gpt2")
    runner = runner_of(built, prompt_set(n=6), "mean", graph_of("neurons", built.model.info), 0, built.hooks)
    before, relp, after = (attribute(built, runner, each, np.arange(6)) for each in (Objective(), RELP, Objective()))
    assert np.array_equal(before, after) and np.abs(relp - before).max() > 0.05 * np.abs(before).max()


@pytest.mark.real
@pytest.mark.parametrize("model", dict.fromkeys(case["model"] for case in SCORES))
def test_golden_scores(model):
    if "pythia" not in model and not os.environ.get("GOLDEN_ALL"):
        pytest.skip("the larger models run with GOLDEN_ALL=1")
    cases = [case for case in SCORES if case["model"] == model]
    info = read_model_info(model, bos=cases[0]["bos"])
    built = Engine(load_model(info, "float32", torch.device("cpu")), "fast")
    graph = graph_of("neurons", info)
    for case in cases:
        prompts = tokenize_prompts(read_prompts(GOLDEN / case["prompts"]), info.tokenizer)
        runner = runner_of(built, prompts, "counterfactual", graph)
        on = np.arange(len(prompts))
        (scores,) = attribute(built, runner, Objective(relp=case["method"] == "relp"), on, 0 * on) / len(on)
        largest = np.argsort(-np.abs(scores))[:10]
        assert dict(zip(graph.names_of(largest), scores[largest], strict=True)) == pytest.approx(
            case["scores"], rel=0.02
        )
