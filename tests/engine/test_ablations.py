"""The ablated values, against the definitions worked out one prompt at a time."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from circuiteval.core.errors import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.ablations.pools import Pools
from circuiteval.prompts.prompt_set import PromptSet
from tests.engine.helpers import WITH_MLPS, ablation, engine, prompt_set, runner_of

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def outputs(tokens):
    """[position, layer, width]"""
    return engine("gpt2").hooks.outputs([tokens], True, keep=False).values.transpose(0, 1)


def filled(prompts, method, seed=0):
    replacements = runner_of(engine("gpt2"), prompts, method, WITH_MLPS, seed).replacements(np.arange(len(prompts)))
    return [
        replacements.values[:, replacements.rows[i, : len(item.tokens)]].transpose(0, 1)
        for i, item in enumerate(prompts.items)
    ]


def mean(tensors):
    return torch.stack(list(tensors)).mean(0)


def assert_close(got, want):
    torch.testing.assert_close(got, want.expand_as(got), atol=1e-4, rtol=0)


def test_each_mean_is_over_what_it_says():
    prompts = prompt_set(n=12, lengths=(4, 6))
    clean = [outputs(item.tokens) for item in prompts.items]
    other = [outputs(item.counterfactual) for item in prompts.items]
    group = range(6, 12)
    assert {prompts.items[i].group for i in group} == {(7, "t6")}
    assert_close(filled(prompts, "mean")[7], mean(other[i] for i in group))
    assert_close(filled(prompts, "mean_clean")[7], mean(clean[i] for i in group if i != 7))
    assert_close(filled(prompts, "mean_pooled")[7], torch.cat(clean).mean(0))
    assert_close(filled(prompts, "mean_last")[7], mean(each[-1] for each in clean))
    assert_close(filled(prompts, "counterfactual")[7], other[7])
    assert not filled(prompts, "zero")[7].any()


def test_without_counterfactuals_mean_leaves_the_prompt_and_its_copies_out():
    distinct = prompt_set(n=6, counterfactuals=False)
    prompts = PromptSet([distinct.items[0], *distinct.items])
    assert ablation("mean").reference(prompts) == "prompts"
    assert_close(filled(prompts, "mean")[0], mean(outputs(item.tokens) for item in distinct.items[1:]))


@pytest.mark.parametrize("counterfactuals", [True, False])
def test_small_groups_draw_on_the_whole_set_aligned_from_the_end(counterfactuals):
    prompts = prompt_set(bos=False, n=7, lengths=(3, 4, 5, 6, 7, 8, 9), counterfactuals=counterfactuals)
    reference = [outputs(item.counterfactual or item.tokens) for item in prompts.items]
    pool = reference if counterfactuals else reference[:-1]
    got = filled(prompts, "mean")[-1]
    assert_close(got[0], mean(each[0] for each in pool))
    assert_close(got[-1], mean(each[-1] for each in pool))
    # Four from the end stand five tokens that aren't first ones; five from the end, only four.
    assert_close(got[-4], mean(each[-4] for each in pool if len(each) > 4))
    assert_close(got[-5], torch.cat([each[1:] for each in pool]).mean(0))


@pytest.mark.parametrize("counterfactuals", [True, False])
def test_resample_takes_another_prompt_of_the_group_by_seed(counterfactuals):
    prompts = prompt_set(n=12, lengths=(5, 6), counterfactuals=counterfactuals)
    reference = [outputs(item.counterfactual or item.tokens) for item in prompts.items]

    def donors(seed):
        found = []
        for got in filled(prompts, "resample", seed):
            (donor,) = [j for j, r in enumerate(reference) if r.shape == got.shape and (r - got).abs().max() < 1e-4]
            found.append(donor)
        return found

    assert all(donor != own for seed in range(5) for own, donor in enumerate(donors(seed)))
    assert donors(0) == donors(0) != donors(1)


def test_resample_in_a_small_group_never_takes_the_prompts_own_last_token():
    prompts = prompt_set(n=6, lengths=(3, 4, 5, 6, 7, 8), counterfactuals=False)
    last = torch.stack([outputs(item.tokens)[-1] for item in prompts.items])
    for own, got in enumerate(filled(prompts, "resample")):
        distance = (last - got[-1]).abs().amax((1, 2))
        assert distance.min() < 1e-4 < distance[own]


@pytest.mark.parametrize("lengths", [(4, 6), (4, 4, 4, 3, 5, 6, 7, 8, 12), (3, *range(5, 22))])
def test_a_seed_gives_the_donors_that_come_first_in_its_order_of_all_prompts(lengths):
    items = prompt_set(n=18, lengths=lengths, counterfactuals=False).items
    pools = Pools(PromptSet([*items, *items[::3], items[-1]]), clean=True)
    for seed, i in product(range(3), range(len(pools.items))):
        priority = generator(seed, Stream.DONORS, i).random(len(pools.items))
        priority[pools.original == pools.original[i]] = -1
        tie_break = generator(seed, Stream.DONOR_TIES, i)
        for pool, donor in zip(pools.of(i), pools.donors(i, seed), strict=True):
            ranks = priority[pools.members[pool][:, 0]]
            assert donor == tuple(tie_break.choice(pools.members[pool][ranks == ranks.max()]))


def test_sets_that_cant_be_ablated_are_refused():
    prompts = prompt_set(n=6, counterfactuals=False)
    with pytest.raises(InputError, match="needs a counterfactual"):
        ablation("counterfactual").reference(prompts)
    with pytest.raises(InputError, match="2 distinct prompts"):
        ablation("mean").reference(PromptSet(replace(item) for item in prompts.items[:2] * 4))
