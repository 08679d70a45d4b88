"""What is read from a run's logits, against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.target import Target
from circuiteval.prompts import PromptSet
from tests import tiny
from tests.engine.helpers import HEADS, engine, prompt_set, runner_of


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_the_full_run_is_the_plain_model(family):
    prompts, plain = prompt_set(lengths=(4, 7)), tiny.hf_model(family)
    (read,) = runner_of(engine(family), prompts, "mean", HEADS).run(
        [FULL], ReadoutLevel.VOCAB | ReadoutLevel.TOKENS | ReadoutLevel.LOGITS
    )
    for i, item in enumerate(prompts.items):
        logits = plain(torch.tensor([item.tokens])).logits[0]
        nll = -logits.log_softmax(-1)[range(len(logits)), [*item.tokens[1:], item.answer[0]]]
        np.testing.assert_allclose(read["token_nll"][i, -len(nll) :], nll, atol=1e-4)
        assert np.isnan(read["token_nll"][i, : -len(nll)]).all()
        last = logits[-1]
        want = [last[item.answer[0]] - last[item.wrong[0]], -nll[-1], (last - last.mean()).abs().max()]
        np.testing.assert_allclose([read["ld"][i], read["logprob"][i], read["top_logits"][i, 0]], want, atol=1e-4)
    assert not read["kl"].any()


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["fast", "hooks"])
@pytest.mark.parametrize("universe", ["heads_and_mlps", "edges"])
def test_only_the_target_knows_which_position_is_scored(monkeypatch, universe, executor):
    built = engine("gpt2", executor)
    graph = graph_of(universe, built.model.info)
    runs = [FULL, EMPTY, *(Intervention(kind, graph.select(range(0, len(graph), 2))) for kind in RunKind)]

    def figures(prompts):
        runner = runner_of(built, prompts, "counterfactual", graph)
        lds = [read["ld"] for read in runner.run(runs)]
        kls = [read["kl"] for read in runner.run(runs, ReadoutLevel.VOCAB)]
        return np.concatenate([lds, kls, attribute(built, runner, Objective(), np.arange(6)).T])

    prompts = prompt_set(n=6, lengths=(5, 7))
    cut = PromptSet(replace(p, tokens=p.tokens[:-1], counterfactual=p.counterfactual[:-1]) for p in prompts.items)
    want = figures(cut)
    assert np.abs(figures(prompts) - want).max() > 0.1
    one_earlier = property(lambda target: np.array([len(item.tokens) - 2 for item in target.items]))
    monkeypatch.setattr(Target, "positions", one_earlier)
    np.testing.assert_allclose(figures(prompts), want, atol=1e-4)
