"""Fractional masks in the plain executors, against torch's own hooks on a plain model, and their gradients."""

from functools import cache

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.intervention import Intervention, Objective, RunKind
from tests import tiny
from tests.engine.helpers import engine_for, prompt_set, runner_of
from tests.models.families import FAMILIES
from tests.models.oracle import EdgeOracle

PROMPTS = np.arange(5)
pytestmark = pytest.mark.parametrize("family", ["GPT-2", "Gemma 2"])
both_kinds = pytest.mark.parametrize("universe", ["heads_and_mlps", "edges"])


@cache
def engine(family):
    return engine_for(FAMILIES[family].build(), "hooks")


@cache
def oracle(family):
    return EdgeOracle(FAMILIES[family])


@cache
@torch.no_grad()
def runner_and_batch(family, universe):
    built = engine(family)
    runner = runner_of(built, prompt_set(n=len(PROMPTS)), "counterfactual", graph_of(universe, built.model.info))
    batch = runner.batch(PROMPTS)
    assert batch.replacements
    return runner, batch


def random_masks(batch, per_position):
    shape = (len(PROMPTS), batch.shape[1] if per_position else 1, len(batch.graph))
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def counterfactual_outputs(family, batch):
    return oracle(family).outputs([item.counterfactual for item in batch.items])


def test_each_node_gives_its_mask_times_live_plus_the_rest_times_ablated(family):
    runner, batch = runner_and_batch(family, "heads_and_mlps")
    masks = random_masks(batch, per_position=True)
    ablated = counterfactual_outputs(family, batch)

    def blend(name, live):
        mask = 1 if name == "input" else masks[..., batch.graph.names.index(name), None]
        return mask * live + (1 - mask) * ablated[name]

    got = runner.executor.masked_logits(batch, masks).log_softmax(-1)
    torch.testing.assert_close(got, oracle(family).with_nodes(batch.sequences, blend)[:, -1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("per_position", [False, True])
def test_each_edge_carries_its_mask_times_live_plus_the_rest_times_ablated(family, per_position):
    runner, batch = runner_and_batch(family, "edges")
    masks = random_masks(batch, per_position)
    by_name = dict(zip(batch.graph.names, masks.split(1, dim=2), strict=True))
    want = oracle(family).with_edges(batch.sequences, by_name.get, counterfactual_outputs(family, batch))[:, -1]
    torch.testing.assert_close(runner.executor.masked_logits(batch, masks).log_softmax(-1), want, atol=1e-4, rtol=0)


@both_kinds
def test_a_selection_is_masks_of_zero_and_one(family, universe):
    runner, batch = runner_and_batch(family, universe)
    selection = batch.graph.select(range(0, len(batch.graph), 3))
    marks = torch.tensor(selection.mask).float()[None, None]
    for kind, masks in ((RunKind.CIRCUIT, marks), (RunKind.KNOCKOUT, 1 - marks)):
        want = runner.executor.logits(batch, Intervention(kind, selection))
        assert torch.equal(runner.executor.masked_logits(batch, masks), want)


@pytest.mark.slow
@both_kinds
def test_the_gradient_in_the_masks_equals_finite_differences(family, universe):
    runner, batch = runner_and_batch(family, universe)

    def ld(masks):
        return batch.target.ld(runner.executor.masked_logits(batch, masks))

    masks = random_masks(batch, per_position=True).requires_grad_()
    (gradient,) = torch.autograd.grad(ld(masks).sum(), masks)
    assert gradient.abs().max() > 0.05
    for seed in range(3):
        direction = torch.randn(masks.shape, generator=torch.Generator().manual_seed(seed))
        differences = (ld(masks + 2e-3 * direction) - ld(masks - 2e-3 * direction)) / 4e-3
        torch.testing.assert_close((gradient * direction).sum((1, 2)), differences, atol=5e-3, rtol=0.01)


def test_the_gradient_in_masks_of_one_is_a_nodes_change_times_the_gradient_at_its_output(family):
    runner, batch = runner_and_batch(family, "heads_and_mlps")
    outputs = {}

    def keep(name, output):
        return outputs.setdefault(name, output.requires_grad_() if name == "input" else output.clone())

    ld = batch.target.ld(oracle(family).with_nodes(batch.sequences, keep)[:, -1])
    gradients = dict(zip(outputs, torch.autograd.grad(ld.sum(), list(outputs.values())), strict=True))
    ablated = counterfactual_outputs(family, batch)
    eap = torch.stack([((outputs[n] - ablated[n]) * gradients[n]).sum((1, 2)) for n in batch.graph.names], 1).detach()

    masks = torch.ones(len(PROMPTS), 1, len(batch.graph), requires_grad=True)
    (gradient,) = torch.autograd.grad(batch.target.ld(runner.executor.masked_logits(batch, masks)).sum(), masks)
    torch.testing.assert_close(gradient[:, 0], eap, atol=1e-4, rtol=0)
    np.testing.assert_allclose(attribute(engine(family), runner, Objective(), PROMPTS), eap, atol=1e-4)


@both_kinds
def test_masks_for_another_graph_are_refused(family, universe):
    runner, batch = runner_and_batch(family, universe)
    with pytest.raises(ValueError, match="mask"):
        runner.executor.masked_logits(batch, torch.ones(1, 1, tiny.LAYERS * tiny.HEADS))
