"""The ablated values after a prompt's end, against the definitions worked out one text at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from circuiteval.prompts import PromptSet
from tests.engine.ablations.test_methods import assert_close, filled, mean, outputs, side_by_side
from tests.engine.helpers import UNFITTED, WITH_MLPS, engine, prompt_set, runner_of


def continued(prompts, lengths):
    """Give the i-th prompt an answer and a wrong one of `lengths[i]` tokens."""
    return PromptSet(
        replace(item, answers=(tuple(range(10 + i, 10 + i + right)),), wrongs=(tuple(range(50 + i, 50 + i + wrong)),))
        for i, (item, (right, wrong)) in enumerate(zip(prompts.items, lengths, strict=True))
    )


@torch.no_grad()
def by_sequence(prompts, method, i):
    """Return the ablated values of each of one prompt's sequences."""
    runner = runner_of(engine("gpt2"), prompts, method, WITH_MLPS)
    batch = runner.batch(np.arange(len(prompts)))
    values = side_by_side(batch.replacements)
    mine = np.flatnonzero(batch.target.owner == i)
    return [values[batch.replacements.rows[s, : len(batch.sequences[s])]] for s in mine]


@torch.no_grad()
def later_mean(items, j, clean=False):
    texts = [(item.tokens if clean else item.counterfactual, a) for item in items for a in item.answers + item.wrongs]
    return mean(outputs(text + answer[:j])[-1] for text, answer in texts if len(answer) > j)


SINGLE = prompt_set(n=10, lengths=(4, 6))
# In the first group, seven references reach the first later position and two the second. In the other, six and one.
PROMPTS = continued(SINGLE, [(3, 3), (2, 2), (2, 1), (1, 2), (2, 1), (4, 2), (2, 2), (2, 2), (1, 1), (1, 1)])


@pytest.mark.parametrize("method", UNFITTED)
@torch.no_grad()
def test_the_prompts_positions_keep_their_ablated_values(method):
    want = filled(SINGLE, method)[5]
    for values in by_sequence(PROMPTS, method, 5):
        assert_close(values[: len(want)], want)


def test_a_later_mean_is_over_the_groups_answers_and_wrong_answers_or_else_the_whole_sets():
    for values in by_sequence(PROMPTS, "mean", 0):
        assert_close(values[-2], later_mean(PROMPTS.items[:5], 1))
        assert_close(values[-1], later_mean(PROMPTS.items, 2))


def test_a_clean_mean_leaves_out_the_prompts_own_continuations_and_those_of_its_copies():
    copy = replace(PROMPTS.items[0], answers=((90, 91),))
    for values in by_sequence(PromptSet([*PROMPTS.items, copy]), "mean_clean", 0):
        assert_close(values[-2], later_mean(PROMPTS.items[1:5], 1, clean=True))
        assert_close(values[-1], later_mean(PROMPTS.items[1:], 2, clean=True))


def test_where_no_other_prompt_gets_as_far_a_clean_mean_is_that_of_the_prompts_last_token():
    values = by_sequence(PROMPTS, "mean_clean", 5)[0]
    assert_close(values[-1], values[len(PROMPTS.items[5].tokens) - 1])


@pytest.mark.parametrize("method", ["counterfactual", "resample"])
@torch.no_grad()
def test_a_donor_goes_on_with_the_prompts_own_tokens(method):
    pools = runner_of(engine("gpt2"), PROMPTS, method, WITH_MLPS).reference.pools
    donor = PROMPTS.items[pools.donor(0, 0)[0] if method == "resample" else 0]
    for values, forced in zip(by_sequence(PROMPTS, method, 0), PROMPTS.items[0].continuations, strict=True):
        assert_close(values, outputs(donor.counterfactual + forced))


@torch.no_grad()
def test_a_counterfactual_of_another_length_is_continued_at_its_own_end():
    first, *others = PROMPTS.items
    longer = replace(first, counterfactual=(*first.counterfactual[:-1], 7, 8, first.counterfactual[-1]))
    prompts = PromptSet([longer, *others])
    values = by_sequence(prompts, "counterfactual", prompts.items.index(longer))[0]
    assert_close(values[-2:], outputs(longer.counterfactual + longer.continuations[0])[-2:])
