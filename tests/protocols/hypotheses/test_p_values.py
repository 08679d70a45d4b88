"""Each test's arithmetic, and its level at the edge of its null."""

import numpy as np
import pytest
from scipy.stats import binom, norm

from circuiteval.protocols.hypotheses.p_values import equivalence_p, further, independence_p, lower_tail, upper_tail

ALPHA = 0.05


def test_equivalence_is_both_tails_of_the_binomial_and_leaves_out_ties():
    circuit = np.array([1.0] * 8 + [-1] * 2 + [1e-6] * 5)
    assert equivalence_p(circuit, np.zeros(15), 0.1) == pytest.approx(binom.sf(7, 10, 0.6) + binom.cdf(2, 10, 0.6))
    assert equivalence_p(-circuit, np.zeros(15), 0.1) == equivalence_p(circuit, np.zeros(15), 0.1)
    assert equivalence_p(np.zeros(5), np.zeros(5), 0.1) == 1


@pytest.mark.parametrize(("wins", "least"), [(0.4, 0.02), (0.5, 0), (0.6, 0.02)])
def test_equivalence_holds_its_level(wins, least):
    draws = np.random.default_rng(0).normal(norm.ppf(wins), size=(2000, 64))
    assert least <= np.mean([equivalence_p(each, np.zeros(64), 0.1) < ALPHA for each in draws]) <= ALPHA


@pytest.mark.slow
def test_independence_holds_its_level():
    draws = np.random.default_rng(0).normal(size=(600, 2, 32))
    assert 0.025 <= np.mean([independence_p(*each, 199, seed) < ALPHA for seed, each in enumerate(draws)]) <= 0.07


def test_independence_sees_what_a_correlation_doesnt_and_takes_rounding_for_a_constant():
    full = np.linspace(-1, 1, 64)
    assert independence_p(full**2, full, 1000, 0) == 1 / 1001
    assert independence_p(3 + 1e-6 * full, full, 1000, 0) == 1


def test_sufficiency_and_necessity_hold_their_level():
    # At the edge of the null, the circuit beats exactly 90% of all random sets.
    draws = np.random.default_rng(0).random((2000, 100))
    sufficient = [upper_tail(further(each, 0.1), 100, 0.9) <= ALPHA for each in draws]
    necessary = [upper_tail(further(0.9, each), 100, 0.9) <= ALPHA for each in draws]
    assert all(0.01 <= np.mean(rejected) <= ALPHA for rejected in (sufficient, necessary))


def test_superfluous_holds_its_level_over_all_members_together():
    rng = np.random.default_rng(0)
    # References of its own for each member are the worst case for Bonferroni's correction.
    fewest = [min(further(0.9, each) for each in rng.random((26, 100))) for _ in range(1000)]
    assert 0.005 <= np.mean([lower_tail(count, 100, 0.9) < ALPHA / 26 for count in fewest]) <= ALPHA
