"""The training's arithmetic, on losses that need no model."""

import numpy as np
import pytest
import torch

from circuiteval.protocols.discovery.discover.training import (
    TEMPERATURE,
    Diverged,
    Training,
    draw_steps,
    gradient_in_scores,
    soft_gates,
)

SCORES = np.random.default_rng(0).normal(size=30)
WORTH = np.linspace(1, 0, 30) ** 4


def trained(gradient, steps=200, start=None):
    training = Training.starting_from(np.exp(SCORES) if start is None else start)
    schedule = draw_steps(np.arange(10), (1, 30), steps, np.random.default_rng(0))
    for _ in schedule:
        training.advance(schedule, gradient)
    return training, schedule


def what_is_left_out(prompts, gates):
    return WORTH @ (1 - gates), -WORTH


@pytest.mark.parametrize("size", [1, 7, 29])
def test_the_gates_sum_to_the_size_and_their_gradient_is_the_finite_difference(size):
    gates = soft_gates(SCORES, size)
    assert gates.sum() == pytest.approx(size) and (np.argsort(gates) == np.argsort(SCORES)).all()
    differences = [WORTH @ (soft_gates(SCORES + h, size) - soft_gates(SCORES - h, size)) for h in 1e-4 * np.eye(30)]
    np.testing.assert_allclose(gradient_in_scores(gates, WORTH), np.divide(differences, 2e-4), atol=1e-6)


def test_the_scores_move_as_under_torchs_adam_and_the_last_quarter_is_averaged():
    training, schedule = trained(what_is_left_out, steps=20)
    scores = torch.tensor(Training.starting_from(np.exp(SCORES)).scores, requires_grad=True)
    adam = torch.optim.Adam([scores])
    path = []
    for step, rate in zip(schedule, [0.1] * 10 + list(np.linspace(0.1, 0.01, 10)), strict=True):
        gates = soft_gates(scores.detach().numpy(), step.size)
        slopes = gates * (1 - gates)
        scores.grad = torch.tensor(slopes * (slopes @ WORTH / slopes.sum() - WORTH) / TEMPERATURE)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        path.append(scores.detach().numpy().copy())
    np.testing.assert_allclose(training.scores, path[-1], atol=1e-8)
    np.testing.assert_allclose(training.averaged, np.mean(path[-5:], axis=0), atol=1e-8)


@pytest.mark.parametrize("start", [None, np.eye(30)[-1], np.zeros(30)])
def test_the_worthiest_come_first_from_any_start(start):
    training, _ = trained(what_is_left_out, steps=400, start=start)
    assert set(np.argsort(-training.ranked)[:5]) >= {0, 1, 2} and training.ranked.min() == 0
    training.check_losses(of_empty=WORTH.sum())


def test_the_second_half_runs_circuits():
    seen = []
    _, schedule = trained(lambda prompts, gates: seen.append(gates) or what_is_left_out(prompts, gates), steps=10)
    assert [set(gates) <= {0, 1} for gates in seen] == [False] * 5 + [True] * 5
    assert [gates.sum() for gates in seen[5:]] == [step.size for step in schedule[5:]]


def test_the_steps_take_every_prompt_in_turn_and_spread_their_sizes():
    steps = draw_steps(np.arange(7), (10, 1000), 40, np.random.default_rng(0))
    assert np.bincount(np.concatenate([step.prompts for step in steps])).tolist() == [10] * 7
    by_third = np.histogram(np.log10([step.size for step in steps]), 3, (1, 3))[0]
    assert len(steps) == 40 and by_third.sum() == 40 and by_third.min() >= 12


@pytest.mark.parametrize("returned", [(np.nan, WORTH), (1.0, np.full(30, np.inf))])
def test_a_loss_or_a_gradient_that_is_not_finite_is_an_error(returned):
    with pytest.raises(Diverged, match="at step 1, the loss or its gradient isn't finite"):
        trained(lambda prompts, gates: returned)


def test_a_loss_that_climbs_past_the_empty_runs_is_an_error():
    harm = np.arange(30) < 15
    uphill, _ = trained(
        lambda prompts, gates: (1 + harm @ gates / gates.sum(), -1.0 * harm), start=1e-3 + (np.arange(30) > 15)
    )
    with pytest.raises(Diverged, match="its loss rose from"):
        uphill.check_losses(of_empty=1)
