"""Answers of several tokens, against teacher forcing in the plain model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.executors.fast.base import FullRun
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import Target
from circuiteval.prompts import END, PromptSet, other_than
from tests import tiny
from tests.engine.edge_helpers import FAMILIES
from tests.engine.helpers import HEADS, UNFITTED, WITH_MLPS, continued_set, engine, engine_for, runner_of


@torch.no_grad()
def along(model, tokens, answer):
    """Return the log-probabilities from which each of an answer's tokens is predicted, with a pass for each."""
    texts = (torch.tensor([tokens + answer[:i]]) for i in range(len(answer)))
    return torch.stack([model(text).logits[0, -1].log_softmax(-1) for text in texts])


def logprob(model, tokens, answers):
    each = [along(model, tokens, answer)[range(len(answer)), answer].sum() for answer in answers]
    return float(torch.stack(each).logsumexp(0))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_whole_answer_has_the_probability_of_teacher_forcing(family):
    prompts = continued_set(n=5, lengths=(4, 6))
    plain = tiny.hf_model(family, **FAMILIES[family])
    right, wrong = np.array(
        [[logprob(plain, i.tokens, side) for side in (i.answers, i.wrongs)] for i in prompts.items]
    ).T
    built = engine_for(tiny.hf_model(family, **FAMILIES[family]), "fast")
    for executor in (built.hooks, None):
        (shortcut,) = runner_of(built, prompts, "mean", HEADS, executor=executor).run([FULL])
        every = ReadoutLevel.VOCAB | ReadoutLevel.TOKENS | ReadoutLevel.LOGITS
        (read,) = runner_of(built, prompts, "mean", HEADS, executor=executor).run([FULL], every)
        for ld in (shortcut["ld"], read["ld"], read["ld_centered"]):
            np.testing.assert_allclose(ld, right - wrong, atol=2e-4)
        np.testing.assert_allclose([read["logprob"], -read["token_nll"][:, -1]], [right, right], atol=2e-4)
        np.testing.assert_allclose([read["prob"], read["wrong_prob"]], np.exp([right, wrong]), rtol=1e-3)


def test_top1_is_greedy_decoding():
    plain = tiny.hf_model("gpt2")
    items = []
    for number, item in enumerate(continued_set(n=6).items):
        greedy = plain.generate(torch.tensor([item.tokens]), max_new_tokens=3, do_sample=False, pad_token_id=0)
        right = tuple(greedy[0, -3:].tolist())
        last_differs = (*right[:2], right[2] + 1)
        first_differs = (right[0] + 1, *right[1:])
        answers = [(right,), (last_differs,), (first_differs,), (right[:1], first_differs), (right, last_differs)]
        items.append(replace(item, answers=answers[number % 5], wrongs=((right[0] + 2,),)))
    (read,) = runner_of(engine("gpt2"), PromptSet(items), "zero", HEADS).run([FULL], ReadoutLevel.VOCAB)
    assert read["top1"].tolist() == [1, 0, 0, 1, 1, 1]


def test_two_runs_agree_where_their_top_tokens_are_the_same_all_along_the_answers():
    target = Target(continued_set(n=5).items, torch.device("cpu"))
    full = torch.eye(3)[[0] * len(target.positions)]
    assert target.agrees(full, 2 * full).all()
    for prompt, (item, cells) in enumerate(zip(target.items, target.cells, strict=True)):
        along_answers = {answer[:i] for answer in item.answers for i in range(len(answer))}
        for forced, cell in cells.items():
            other = full.clone()
            other[cell, 1] = 2
            assert target.agrees(full, other).tolist() == [p != prompt or forced not in along_answers for p in range(5)]


def test_with_every_edge_ablated_the_run_is_the_counterfactuals_and_kl_is_summed_along_the_answer():
    plain = tiny.hf_model("llama")
    built = engine("llama")
    prompts = continued_set(n=5)
    runner = runner_of(built, prompts, "counterfactual", graph_of("edges", built.model.info))
    (read,) = runner.run([EMPTY], ReadoutLevel.VOCAB)
    for i, item in enumerate(prompts.items):
        pairs = [(along(plain, item.tokens, each), along(plain, item.counterfactual, each)) for each in item.answers]
        kl = np.mean([float((full.exp() * (full - other)).sum()) for full, other in pairs])
        ld = logprob(plain, item.counterfactual, item.answers) - logprob(plain, item.counterfactual, item.wrongs)
        assert (read["kl"][i], read["ld"][i]) == pytest.approx((kl, ld), abs=2e-4)


@pytest.mark.parametrize("executor", ["fast", "hooks"])
def test_end_is_every_position_that_predicts_a_token(executor):
    runner = runner_of(engine("gpt2", executor), continued_set(n=5), "mean", WITH_MLPS)
    every = range(len(WITH_MLPS))
    at_end, elsewhere = (WITH_MLPS.select(every, dict.fromkeys(every, (at,))) for at in (END, other_than([END])))
    restored = Intervention(RunKind.RESTORED, at_end)
    alone = Intervention(RunKind.CIRCUIT, at_end)
    full, empty, *others = runner.run([FULL, EMPTY, restored, alone, Intervention(RunKind.KNOCKOUT, elsewhere)])
    assert np.abs(full["ld"] - empty["ld"]).min() > 1e-2
    np.testing.assert_allclose(others[0]["ld"], full["ld"], atol=2e-4)
    np.testing.assert_allclose(others[1]["ld"], others[2]["ld"], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("universe", ["heads_and_mlps", "edges"])
@pytest.mark.parametrize("method", UNFITTED)
def test_fast_equals_plain_in_batches_of_any_size(method, universe):
    built = engine("neox")
    graph = graph_of(universe, built.model.info)
    some = graph.select(range(0, len(graph), 2), dict.fromkeys(range(0, len(graph), 6), (END,)))
    runs = [EMPTY, *(Intervention(kind, some) for kind in RunKind)]
    prompts = continued_set(n=8, lengths=(4, 4, 4, 6))

    def figures(executor, shrink):
        runner = runner_of(built, prompts, method, graph, executor=executor)
        runner.shrink = runner.reference.shrink = shrink
        lds = [read["ld"] for read in runner.run(runs)]
        return lds + [read[name] for read in runner.run(runs, ReadoutLevel.VOCAB) for name in ("kl", "logprob")]

    np.testing.assert_allclose(figures(None, 16), figures(built.plain_executor(graph), 1), atol=3e-4)


def test_a_prompt_is_run_once_for_all_its_continuations():
    built = engine("gpt2")
    item = max(continued_set(n=5).items, key=lambda each: len(each.continuations))
    run = FullRun(built.network, item.sequences, HEADS.sites)
    assert len(item.sequences) > 1 and len(run.streams[0]) == len(item.tokens) + len(item.steps) - 1


@pytest.mark.slow
def test_optimal_ablation_fits_the_kl_along_the_answer():
    built = engine("gpt2")
    prompts = continued_set(n=5)
    settings = {"name": "optimal", "steps": 8, "learning_rate": 0.05, "batch": 5, "prompts": None}
    fitter = built.fitter(prompts, ablation_from(settings), HEADS, 0)
    start, _, end = built.fitted_runner(prompts, fitter).progress_of(EMPTY, np.arange(5))
    assert fitter.fit(EMPTY).losses[0] == pytest.approx(start.mean(), abs=1e-4) and end.mean() < start.mean()
