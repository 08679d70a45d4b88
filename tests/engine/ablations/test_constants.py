"""Optimal ablation's constants, on tiny models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from circuiteval.circuits import NodeGraph, edge_graph_of
from circuiteval.engine.ablations.methods import OptimalAblation
from circuiteval.engine.intervention import EMPTY, Intervention, ReadoutLevel, RunKind
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny
from tests.engine.helpers import DEVICES, HEADS, WITH_MLPS, engine, engine_for, prompt_set, tokenizer


def optimal(steps, learning_rate=0.01):
    return OptimalAblation(name="optimal", steps=steps, learning_rate=learning_rate, batch=8, prompts=None)


def ending_alike(seed):
    ended = [replace(p, text=f"{p.text} tu") for p in tiny.prompts(16, seed, (4, 6), counterfactuals=False)]
    return tokenize_prompts(ended, tokenizer())


@pytest.mark.slow
@pytest.mark.parametrize("member", ["M0", "M0->logits"])
def test_it_recovers_a_planted_constant(member):
    # In one parallel block the MLP reads its own token alone. All prompts end in one token, where it writes a constant.
    model = tiny.hf_model("neox", num_hidden_layers=1)
    block, embedded = model.gpt_neox.layers[0], model.gpt_neox.embed_in.weight[tokenizer().pieces(" tu")[0]]
    planted = block.mlp(block.post_attention_layernorm(embedded)).detach()
    own = engine_for(model)
    graph = edge_graph_of(own.model.info) if "->" in member else NodeGraph("heads_and_mlps", 1, tiny.HEADS)
    knockout = Intervention(RunKind.KNOCKOUT, graph.named({member: ()}))
    fitter = own.fitter(ending_alike(0), optimal(250, 0.1), graph, 0)

    def error(constants):
        # The final norm takes off the mean, so nothing can tell it.
        off = fitter.by_site(constants)[graph.sites[-1]][0] - planted
        return float((off - off.mean()).norm() / planted.norm())

    assert error(fitter.fit(knockout).constants) < 0.02 < 0.5 < error(fitter.start)
    start, _, end = own.fitted_runner(ending_alike(1), fitter).progress_of(knockout, np.arange(16))
    assert end.mean() < 1e-4 < 0.05 < start.mean()


def test_the_constants_are_the_mean_of_the_last_half_of_the_steps():
    own, knockout, steps = engine("gpt2", "fast", "cpu"), Intervention(RunKind.KNOCKOUT, HEADS.named({"L1H2": ()})), []
    with register_optimizer_step_post_hook(lambda adam, *_: steps.append(adam.param_groups[0]["params"][0].clone())):
        fit = own.fitter(prompt_set(n=8), optimal(16), HEADS, 0).fit(knockout)
    torch.testing.assert_close(fit.constants, torch.stack(steps[8:]).mean(0))
    torch.testing.assert_close(torch.stack(fit.parts), torch.stack(steps[8:]).unflatten(0, (4, 2)).mean(1))


@pytest.mark.slow
@torch.no_grad()
def test_against_plain_torch_hooks_one_constant_stands_everywhere_but_first_and_starts_at_the_mean():
    model, prompts = tiny.hf_model("gpt2"), prompt_set(bos=False, n=8, lengths=(4, 6), counterfactuals=False)
    prompts = type(prompts)(replace(item, tokens=item.tokens[::-1]) for item in prompts.items)  # first tokens differ
    own = engine_for(tiny.hf_model("gpt2"), bos=False)
    knockout = Intervention(RunKind.KNOCKOUT, HEADS.named({"L1H2": ()}))
    fitter = own.fitter(prompts, optimal(3), HEADS, 0)
    (ours,) = own.fitted_runner(prompts, fitter).run([knockout])
    head = slice(16, 24)
    both = (fitter.start, fitter.fit(knockout).constants)
    start, constant = (fitter.by_site(each)[HEADS.sites[1]][0, head] for each in both)
    seen = []

    def ablate(module, inputs):
        seen.append(inputs[0][0, 1:, head].clone())
        inputs[0][0, 1:, head] = constant

    model.transformer.h[1].attn.c_proj.register_forward_pre_hook(ablate)
    logits = [(model(torch.tensor([item.tokens])).logits[0, -1], item) for item in prompts.items]
    assert ours["ld"] == pytest.approx(
        [float(x[item.answers[0][0]] - x[item.wrongs[0][0]]) for x, item in logits], abs=1e-4
    )
    assert start == pytest.approx(torch.cat(seen).mean(0), abs=1e-5)
    assert not torch.equal(constant, start)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_both_executors_agree_and_a_restored_run_takes_the_empty_runs_constants(level, family, device):
    fast, hooks = engine(family, "fast", device), engine(family, "hooks", device)
    graph = WITH_MLPS if level == "nodes" else edge_graph_of(fast.model.info)
    (some,) = graph.select(range(0, len(graph), 4)).random_like(1, 0, "uniform")
    runs = [Intervention(kind, some) for kind in RunKind]
    fitter, prompts = fast.fitter(prompt_set(n=8), optimal(2), graph, 0), prompt_set(n=6, seed=1, lengths=(4, 7))
    ours, theirs = (each.fitted_runner(prompts, fitter).run(runs, ReadoutLevel.VOCAB) for each in (fast, hooks))
    for one, other in zip(ours, theirs, strict=True):
        assert np.stack([one["ld"], one["kl"]]) == pytest.approx(np.stack([other["ld"], other["kl"]]), abs=1e-3)
    assert list(fitter.used) == [*runs[:2], EMPTY]
    assert all(weight.grad is None for weight in fast.model.bridge.parameters())
