"""The fast attributions against autograd through the plain executor, and that against what is known without it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from circuiteval.circuits import EdgeGraph
from circuiteval.engine.attribution.fast_edges import FastEdgeAttribution
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, MetricName, Objective, RunKind
from circuiteval.models.info import read_model_info
from circuiteval.models.model import load_model
from circuiteval.prompts import PromptSet
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny
from tests.engine.edge_helpers import FAMILIES, both, engine, graph_of, hf_model
from tests.engine.helpers import DEVICES, HEADS, UNFITTED, WITH_MLPS, engine_for, prompt_set, runner_of

GOLDEN = Path(__file__).parents[2] / "golden" / "edges"
SCORES = json.loads((GOLDEN / "scores.json").read_text())
METRICS = get_args(MetricName)


def assert_near(got, want, share=1e-4):
    assert np.abs(want).max() > 1e-5
    np.testing.assert_allclose(got, want, atol=share * np.abs(want).max())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4, phases=[Phase.generate])
@given(data=st.data(), method=st.sampled_from(list(UNFITTED)), bos=st.booleans(), seed=st.integers(0, 99))
def test_fast_equals_plain_in_every_fold(family, device, data, method, bos, seed):
    lengths = data.draw(st.lists(st.integers(3, 9), min_size=1, max_size=2))
    paired = method == "counterfactual" or data.draw(st.booleans())
    prompts = prompt_set(bos, n=10, seed=seed, lengths=lengths, counterfactuals=paired)
    metric = data.draw(st.sampled_from(METRICS))
    objective = Objective(metric, data.draw(st.sampled_from([2, 3] if metric == "kl" else [None, 2, 3])))
    built, on = engine(family, device), np.arange(10)
    folds = np.random.default_rng(seed).permutation(on) % 3
    fast, plain = both(built, prompts, method)
    each = attribute(built, plain, objective, on)
    assert_near(attribute(built, fast, objective, on, folds), [each[folds == i].sum(0) for i in range(3)], 3e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_eap_is_the_gradient_of_the_plain_executor_in_its_masks(family):
    built = engine(family)
    on = np.arange(6)
    fast, plain = both(built, prompt_set(n=6, lengths=(4, 6)), "resample")
    batch = plain.batch(on)
    with torch.no_grad():
        _ = batch.replacements
    masks = torch.ones(6, 1, len(batch.graph), requires_grad=True)
    (gradient,) = torch.autograd.grad(batch.target.ld(plain.executor.masked_logits(batch, masks)).sum(), masks)
    for runner in (fast, plain):
        assert_near(attribute(built, runner, Objective(), on), gradient[:, 0].numpy())


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_with_many_steps_the_edges_from_the_input_add_up_to_the_whole_effect(metric):
    built, objective = engine("gpt2"), Objective(metric, steps=50)
    runner, _ = both(built, prompt_set(n=6), "counterfactual")
    full, empty = map(objective.gain, runner.run([FULL, EMPTY], objective.readout))
    along, first, last = (
        attribute(built, runner, Objective(metric, steps), np.arange(6))[:, graph_of(built).first_edge].sum(axis=1)
        for steps in (50, 1, None)
    )
    # The slopes at the two ends turn the steps' sum into the trapezoid rule.
    assert_near(along + (last - first) / 100, full - empty, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "gemma2"])
@pytest.mark.parametrize(("method", "objective"), [("mean", Objective()), ("resample", Objective("kl", 3))])
def test_a_nodes_score_is_the_sum_over_its_edges_out(family, method, objective):
    built, prompts, on = engine(family), prompt_set(n=10, lengths=(4, 7)), np.arange(10)
    graph = graph_of(built)
    edges = attribute(built, both(built, prompts, method)[0], objective, on, on % 2)
    sums = np.stack([graph.matrix(fold).sum(axis=0)[1:] for fold in edges])
    for nodes in (WITH_MLPS, HEADS):
        runner = runner_of(built, prompts, method, nodes, 0, built.hooks)
        columns = [WITH_MLPS.names.index(name) for name in nodes.names]
        assert_near(attribute(built, runner, objective, on, on % 2), sums[:, columns])


def test_nodes_get_eap_ig_scores_where_small_groups_take_their_means_over_peers():
    built = engine("gpt2")
    prompts = prompt_set(n=8, lengths=(4, 5, 6, 7))
    on = np.arange(8)
    edges = attribute(built, both(built, prompts, "mean")[0], Objective(steps=2), on, 0 * on)
    nodes = attribute(built, runner_of(built, prompts, "mean", WITH_MLPS), Objective(steps=2), on, 0 * on)
    assert_near(nodes[0], graph_of(built).matrix(edges[0]).sum(axis=0)[1:])


@pytest.mark.slow
def test_a_prompt_that_is_its_own_counterfactual_or_begins_another_and_a_fold_across_batches():
    items = list(prompt_set(n=8, lengths=(6,)).items)
    items[0] = replace(items[0], counterfactual=items[0].tokens)
    items[1] = replace(items[1], tokens=items[2].tokens[:5], counterfactual=items[2].counterfactual[:5])
    items[3] = replace(items[0], tokens=items[0].tokens[:4], counterfactual=items[0].tokens[:4])
    items[4] = replace(items[5], answers=items[5].wrongs, wrongs=items[4].answers)
    on, objective = np.arange(8), Objective(steps=2)
    whole, small = engine("llama"), engine_for(hf_model("llama"), "fast", batch_size=6)
    each = attribute(whole, both(whole, PromptSet(items), "counterfactual")[1], objective, on)
    for built in (whole, small):
        runner = both(built, PromptSet(items), "counterfactual")[0]
        assert_near(attribute(built, runner, objective, on), each)
        assert_near(attribute(built, runner, objective, on, on % 2), [each[::2].sum(0), each[1::2].sum(0)])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
def test_half_precision_weights_stay_near_float32(family, device):
    half, on = engine_for(hf_model(family).to(device, torch.bfloat16), "fast"), np.arange(24)
    got, want = (
        attribute(built, both(built, prompt_set(), "mean")[0], Objective(steps=3), on, on * 0)
        for built in (half, engine(family))
    )
    assert_near(got, want, 0.1)


def test_nodes_are_scored_on_an_architecture_that_only_hooks_can_run():
    built, on = engine_for(tiny.hf_model("opt")), np.arange(8)
    runner = runner_of(built, prompt_set(n=8), "counterfactual", WITH_MLPS)
    scores = [attribute(built, runner, Objective(steps=steps), on) for steps in (None, 1)]
    # One step takes the gradient on the counterfactual, so it is minus EAP with the two texts swapped.
    swapped = [replace(each, tokens=each.counterfactual, counterfactual=each.tokens) for each in runner.prompts.items]
    other = runner_of(built, PromptSet(swapped), "counterfactual", WITH_MLPS)
    order = np.array([other.prompts.items.index(each) for each in swapped])
    assert_near(scores[1], -attribute(built, other, Objective(), order))
    assert np.abs(scores[0] - scores[1]).max() > 0.1 * np.abs(scores[0]).max()


@pytest.mark.real
@pytest.mark.parametrize("model", dict.fromkeys(case["model"] for case in SCORES))
def test_golden_scores(model):
    cases = [case for case in SCORES if case["model"] == model]
    info = read_model_info(model, bos=cases[0]["bos"])
    built = Engine(load_model(info, "float32", torch.device("cpu")), "fast")
    graph = EdgeGraph("edges", info.n_layers, info.n_heads, info.parallel)
    for case in cases:
        prompts = tokenize_prompts(read_prompts(GOLDEN / case["prompts"]), info.tokenizer)
        objective, on = Objective(steps=5 if case["method"] == "eap_ig" else None), np.arange(len(prompts))
        scores = attribute(built, runner_of(built, prompts, "counterfactual", graph), objective, on).mean(axis=0)
        # One more than the file lists, as Pythia's fifteenth and sixteenth all but tie.
        largest = np.argsort(-np.abs(scores))[:16]
        got = dict(zip(graph.names_of(largest), scores[largest], strict=True))
        for edge, score in case["scores"].items():
            assert got[edge] == pytest.approx(score, rel=0.02 if "pythia" in model else 0.01), edge


@pytest.mark.slow
def test_scores_leave_nothing_in_the_cache_and_survive_running_out_of_memory(monkeypatch):
    built, on, objective = engine_for(hf_model("gpt2"), "fast"), np.arange(24), Objective(steps=2)
    runner = both(built, prompt_set(), "mean")[0]
    want, sums, held = attribute(built, runner, objective, on, on % 5), FastEdgeAttribution.sums, []

    def fail_the_second(self):
        held.append(built.cache.nbytes)
        if len(held) == 2:
            raise MemoryError
        return sums(self)

    built.batcher.size = 8
    monkeypatch.setattr(FastEdgeAttribution, "sums", fail_the_second)
    assert_near(attribute(built, runner, objective, on, on % 5), want)
    assert held == [0] * 6


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_attribution_is_the_effect_where_the_effect_is_small(family):
    model = tiny.hf_model(family)
    for name, weight in model.named_parameters():
        if any(out in name for out in ("c_proj", "o_proj", "down_proj", "attention.dense", "4h_to_h")):
            weight.data *= 0.002
    built = engine_for(model)
    runner, on = runner_of(built, prompt_set(lengths=(4, 7)), "mean", WITH_MLPS, 0), np.arange(0, 24, 2)
    full, *knocked = runner.run(
        [FULL, *(Intervention(RunKind.KNOCKOUT, WITH_MLPS.select([i])) for i in range(len(WITH_MLPS)))], on=on
    )
    effects = np.stack([full["ld"] - each["ld"] for each in knocked])
    slopes = attribute(built, runner, Objective(), on).T
    np.testing.assert_allclose(slopes, effects, atol=0.03 * np.abs(effects).max())
    assert all(weight.grad is None for weight in model.parameters())
