"""The ablated values, against the definitions worked out one prompt at a time."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from circuiteval.core import InputError, digest
from circuiteval.engine.ablations.pools import MOST_PEERS, Pools
from circuiteval.prompts import Prompt, PromptSet, TokenizedPrompt
from circuiteval.prompts.alignment import align_peer
from tests.engine.helpers import UNFITTED, WITH_MLPS, ablation, engine, prompt_set, runner_of

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def outputs(tokens):
    return side_by_side(engine("gpt2").hooks.outputs([tokens], WITH_MLPS.sites, keep=False))


def side_by_side(activations):
    """[row, width of all sites]"""
    return torch.cat([activations.values[site] for site in WITH_MLPS.sites], dim=1)


def filled(prompts, method, seed=0):
    replacements = runner_of(engine("gpt2"), prompts, method, WITH_MLPS, seed).replacements(np.arange(len(prompts)))
    values = side_by_side(replacements)
    return [values[replacements.rows[i, : len(item.tokens)]] for i, item in enumerate(prompts.items)]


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


def framed(counterfactuals, template=lambda i: "", n=6):
    """Prompts that differ in a word at each end, and in how many words stand between 20 and 21."""
    items = []
    for i in range(n):
        tokens, other = ((1, first + i, 20, *range(30, 30 + i), 21, first + i, 22) for first in (2, 11))
        prompt = Prompt("", (0,), (1,), template=template(i))
        items.append(TokenizedPrompt(prompt, tokens, ((0,),), ((1,),), other if counterfactuals else None, {}))
    return PromptSet(items)


@pytest.mark.parametrize("counterfactuals", [True, False])
def test_a_small_group_takes_its_mean_over_references_that_are_aligned_to_its_own(counterfactuals):
    prompts = framed(counterfactuals)
    reference = [outputs(item.counterfactual or item.tokens) for item in prompts.items]
    peers = reference if counterfactuals else reference[:-1]
    got = filled(prompts, "mean")[-1]
    for position in (0, 1, 2, -3, -2, -1):
        assert_close(got[position], mean(each[position] for each in peers))
    # The second of the words between, which the two shortest lack: they give their token before it.
    assert_close(got[4], mean(each[min(4, len(each) - 4)] for each in peers))


def test_a_small_group_draws_on_its_template_or_else_on_the_whole_set():
    prompts = framed(False, lambda i: "rare" if i < 2 else "common", n=8)
    last = [outputs(item.tokens)[-1] for item in prompts.items]
    got = filled(prompts, "mean_clean")
    assert_close(got[7][-1], mean(last[2:7]))
    assert_close(got[0][-1], mean(last[1:]))


def test_small_and_large_groups_in_one_batch_each_get_their_own_mean():
    large = prompt_set(n=5, lengths=(7,), counterfactuals=False).items
    prompts = PromptSet([*large, *framed(False).items])
    got = dict(zip((item.tokens for item in prompts.items), filled(prompts, "mean_clean"), strict=True))
    assert_close(got[large[0].tokens], mean(outputs(item.tokens) for item in large[1:]))
    for item, alone in zip(framed(False).items, filled(framed(False), "mean_clean"), strict=True):
        assert_close(got[item.tokens], alone)


def test_a_mean_takes_a_bounded_number_of_peers_of_all_lengths():
    pools = Pools(framed(False, n=100), clean=True)
    assert len(pools.panel(0)) == MOST_PEERS
    assert pools.panel(0)[0] < 10 and pools.panel(0)[-1] > 90


def test_only_a_first_token_stands_in_for_a_first_token():
    assert align_peer((5, 6, 7, 8), (9, 5, 6, 8, 4)) == [0, 2, 2, 4]
    assert align_peer((1, 2, 3, 4, 5), (6, 7)) == [0, 1, 1, 1, 1]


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


def test_resample_in_a_small_group_takes_one_other_prompt_aligned_to_its_own():
    prompts = PromptSet([*framed(False).items, *framed(False).items[:3]])
    ends = [0, 1, 2, -3, -2, -1]
    reference = {item.tokens: outputs(item.tokens)[ends] for item in prompts.items}
    for seed in range(3):
        for item, got in zip(prompts.items, filled(prompts, "resample", seed), strict=True):
            (donor,) = [tokens for tokens, each in reference.items() if (each - got[ends]).abs().max() < 1e-4]
            assert donor != item.tokens


def test_a_donor_is_never_a_copy_of_the_prompt():
    items = prompt_set(n=5, counterfactuals=False).items
    pools = Pools(PromptSet([*items, *[items[0]] * 20]), clean=True)
    for seed, i in product(range(3), range(len(pools.items))):
        assert pools.items[pools.donor(i, seed)[0]].tokens != pools.items[i].tokens


def test_every_other_row_of_the_group_is_as_likely_a_donor():
    items = prompt_set(n=5, counterfactuals=False).items
    pools = Pools(PromptSet([*items, items[2], items[0], items[4], items[2]]), clean=True)
    for i, item in enumerate(pools.items):
        drawn = np.bincount([pools.donor(i, seed)[0] for seed in range(700)], minlength=len(pools.items))
        others = np.array([other.tokens != item.tokens for other in pools.items])
        np.testing.assert_allclose(drawn / 700, others / others.sum(), atol=0.05)


def test_only_resamples_key_differs_from_the_hash_of_its_settings():
    assert [name for name in UNFITTED if ablation(name).key != digest({"name": name})] == ["resample"]


def test_sets_that_cant_be_ablated_are_refused():
    prompts = prompt_set(n=6, counterfactuals=False)
    with pytest.raises(InputError, match="needs a counterfactual"):
        ablation("counterfactual").reference(prompts)
    with pytest.raises(InputError, match="2 distinct prompts"):
        ablation("mean").reference(PromptSet(replace(item) for item in prompts.items[:2] * 4))
