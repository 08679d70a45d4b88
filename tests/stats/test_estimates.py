"""Wilson's intervals for shares, and intervals that stay in their metric's range."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from circuiteval.protocols.framework.findings import NO_WIDTH, Findings
from circuiteval.protocols.framework.registry import metric_ranges
from circuiteval.results.differences import differences_of
from circuiteval.stats import Sample, means_by
from circuiteval.stats.estimates import share_across_families
from circuiteval.stats.jackknife import left_out
from tests import tiny
from tests.models.helpers import judged
from tests.stats.test_templates import sample_of


def wilson(hits, n):
    return pytest.approx(tuple(binomtest(hits, n).proportion_ci(method="wilson")))


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_share_has_wilsons_interval_in_a_metric_and_in_a_table(hits):
    right = np.arange(20) < hits
    metric = Findings("p", ranges=metric_ranges()).estimate("m", lambda resample: resample.mean(right), 20)
    assert (metric.ci, metric.ci_method, metric.note) == (wilson(hits, 20), "wilson", None)
    table = means_by(pd.DataFrame({"key": "a", "right": [*right.tolist(), None]}), "key", ["right"], 0)
    assert tuple(table.loc[0, ["right_low", "right_high"]]) == wilson(hits, 20)


def test_copies_dont_narrow_it():
    assert Findings("p", ranges=metric_ranges()).mean("m", np.ones(60), Sample(np.arange(60) % 20)).ci == wilson(20, 20)


def test_zeros_of_another_scale_and_functions_of_a_share_are_resampled():
    flat = Findings("p", ranges=metric_ranges()).mean("m", np.zeros(20))
    assert (flat.ci, flat.ci_method, flat.note) == ((0, 0), "bootstrap", NO_WIDTH)
    doubled = Findings("p", ranges=metric_ranges()).estimate(
        "m", lambda resample: 2 * resample.mean(np.arange(20) < 15), 20
    )
    assert doubled.ci_method == "bootstrap" and 1 <= doubled.ci[0] < 1.5 < doubled.ci[1]


@pytest.mark.parametrize("wrong", [0, 1, 5])
def test_across_templates_a_share_near_1_has_width_and_stays_below_1(wrong):
    metric = Findings("p", ranges=metric_ranges()).mean("m", np.arange(192) >= wrong, sample_of(16, 12))
    assert 0.8 < metric.ci_templates[0] < metric.ci[0] < metric.value <= metric.ci_templates[1] <= 1


@pytest.mark.parametrize("true", [0.5, 0.97])
def test_across_templates_it_covers_the_tasks_share(true):
    rng, sample, covered = np.random.default_rng(0), sample_of(16, 12), []
    for _ in range(500):
        right = rng.random(192) < np.repeat(rng.beta(10 * true, 10 * (1 - true), 16), 12)
        low, high = share_across_families(right.mean(), sample, left_out(lambda each, r=right: each.mean(r), sample))
        covered.append(low <= true <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("hits", "n", "expected"),
    [((48, 56), (80, 70), (0.0524, 0.3339)), ((0, 10), (20, 10), (0.6791, 1))],
)
def test_two_shares_difference_has_newcombes_interval(hits, n, expected):
    def result(hits, n):
        findings = Findings("p", ranges=metric_ranges())
        findings.mean("m", np.arange(n) < hits)
        return SimpleNamespace(metrics=findings.metrics, replicates=findings.replicates)

    (found,) = differences_of(*map(result, hits, n), ranges={})
    assert found.ci == pytest.approx(expected, abs=1e-4)


def test_a_kl_has_no_interval_below_0_though_a_logit_difference_may():
    values, findings = np.r_[np.full(5, 9.0), np.full(35, 0.1)], Findings("p", ranges=metric_ranges())
    kl, ld = (findings.mean(name, values, sample_of(8, 5)).ci_templates for name in ("D08.kl_empty", "FAITH.ld_empty"))
    assert ld[0] < kl[0] == 0 and kl[1] == ld[1]


@pytest.mark.slow
def test_a_run_says_which_interval_each_metric_has():
    result = judged(tiny.hf_model("gpt2"), tiny.hf_tokenizer())
    accuracy = result.metric("FAITH.accuracy_circuit")
    assert (accuracy.ci, accuracy.ci_method) == (wilson(round(6 * accuracy.value), 6), "wilson")
    assert result.metric("FAITH.ld_full").ci_method == "bootstrap"
