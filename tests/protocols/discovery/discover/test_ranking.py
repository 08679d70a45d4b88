"""Choosing, standard errors and stability, on scores that can be worked out by hand."""

import numpy as np
import pytest

from circuiteval.circuits import NodeGraph
from circuiteval.protocols.discovery.discover.ranking import FoldScores, jaccard_indices

GRAPH = NodeGraph("heads", 1, 4)


def test_the_strongest_are_taken_whatever_their_sign_and_a_prompt_counts_once():
    scores = FoldScores(GRAPH, np.array([[1.0, -9, 0, 4], [1, 0, 0, 1]]), np.array([3, 1]))
    assert scores.scores.tolist() == [0.5, -2.25, 0, 1.25]
    assert scores.best(2).indices == [1, 3]


def test_with_a_prompt_in_each_fold_the_standard_error_is_the_usual_one():
    values = np.random.default_rng(0).normal(size=(20, 4))
    errors = FoldScores(GRAPH, values, np.ones(20)).standard_errors
    np.testing.assert_allclose(errors, values.std(axis=0, ddof=1) / np.sqrt(20))


def test_jaccard_indices_leave_out_each_circuit_with_itself():
    circuits = [np.array(each, dtype=int) for each in ([0, 1], [1, 2], [], [])]
    assert jaccard_indices(circuits).tolist() == [[1 / 3, 0, 0], [1 / 3, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_a_clear_member_is_always_chosen_and_two_that_tie_share_their_place():
    noise = np.tile([1.0, -1.0], 10)
    scores = FoldScores(GRAPH, np.stack([9 + noise, 3 + noise, 3 - noise, noise], axis=1), np.ones(20))
    circuits = scores.resampled(2, seed=0)
    shares = np.bincount(np.concatenate(circuits), minlength=4) / len(circuits)
    assert shares[[0, 3]].tolist() == [1, 0] and shares[1:3] == pytest.approx([0.5, 0.5], abs=0.2)
    assert jaccard_indices(circuits).mean() == pytest.approx(1 / 2 + 1 / 2 * 1 / 3, abs=0.05)
